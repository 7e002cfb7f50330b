package js_test

import "testing"

func TestDeclarationsRoundAsSQLDoes(t *testing.T) {
	const money = `Type: 'Decimal', Precision: 12, Scale: 2 }`
	const body = `{"Third":3.3333333333333333333333333333,"Half":1.005,"Long":12345678901234567890.125,"Price":1.10,"At":"2024-01-02 00:30:00"}`
	expressions(t, body,
		"{ Value: 0.99 * 3, "+money, "2.97",
		"{ Value: this.Half, "+money, "1.01",
		"{ Value: -this.Half, "+money, "-1.01",
		"{ Value: '2.675', "+money, "2.68",
		"{ Value: this.Long, Type: 'Decimal', Precision: 30, Scale: 2 }", "12345678901234567890.13",
		"{ Value: this.Third, Type: 'Decimal' }", "3.333333333333333333",
		"{ Value: this.Third, Type: 'Double' }", "3.3333333333333335",
		"{ Value: this.Third, Type: 'Single' }", "3.3333333",
		"{ Value: this.Long, Type: 'Double' }", "12345678901234567000",
		"{ Value: this.Price, Type: 'String' }", `"1.10"`,
		"{ Value: { a: this.Price }, Type: 'Json' }", `{"a":1.10}`,
	)
	failures(t, body,
		"loadToT(noPartition(), { V: { Value: 9999999999.995, "+money+" })", "does not fit decimal(12, 2)",
		"loadToT(noPartition(), { V: { Value: NaN, "+money+" })", "does not fit decimal(12, 2)",
		"loadToT(noPartition(), { V: { Value: '2024-01-02T00:30:00+02:00', Type: 'LocalTimestamp' } })", "does not fit local timestamp",
	)
	row := run(t, `loadToT(noPartition(), { V: { Value: this.At, Type: 'LocalTimestamp' } })`, body).Rows("T")[0]
	if got := row.Shape.Columns[0].Type() + row.Get("V").Time().Format(" 2006-01-02 15:04"); got != "local timestamp 2024-01-02 00:30" {
		t.Errorf("got %s", got)
	}
}
