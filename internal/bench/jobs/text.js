// Strings of several kilobytes, with escapes and accents.
loadToArticles(partitionBy(['lang', this.Lang]), { Title: this.Title.toUpperCase(), Body: this.Body, Teaser: this.Body.slice(0, 40) });
