// One row for each result of units.js.
loadToBestsellers(noPartition(), { Product: load(this.Product).Name, Units: this.Units });
