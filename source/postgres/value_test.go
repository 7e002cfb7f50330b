package postgres

import "testing"

// The texts are what PostgreSQL prints under each lc_monetary.
func TestMoneyInAnyLocale(t *testing.T) {
	for _, c := range []struct {
		locale, text string
		scale        int
		want         string
	}{
		{"C", "-$92,233,720,368,547,758.08", 2, "-92233720368547758.08"},
		{"de_DE", "-1.234,50 €", 2, "-1234.50"},
		{"de_CH", "CHF- 1’234.50", 2, "-1234.50"},
		{"en_HK", "(HK$1,234.50)", 2, "-1234.50"},
		{"ja_JP", "￥-1,235", 0, "-1235"},
		{"ar_KW", "د.ك. 0.005", 3, "0.005"},
		{"ar_KW", "د.ك. 1,234.500-", 3, "-1234.500"},
	} {
		if got := string(appendMoney(nil, []byte(c.text), c.scale)); got != c.want {
			t.Errorf("%s: %s became %s, want %s", c.locale, c.text, got, c.want)
		}
	}
}
