package etl_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

func TestValueAs(t *testing.T) {
	const refused = "refused"
	for _, c := range []struct {
		value etl.Value
		kind  etl.Kind
		want  string
	}{
		{etl.Value{}, etl.KindInt8, "null"},
		{etl.Int(-128), etl.KindInt8, "-128"}, {etl.Int(128), etl.KindInt8, refused}, {etl.Int(-129), etl.KindInt8, refused},
		{etl.Int(255), etl.KindUint8, "255"}, {etl.Int(256), etl.KindUint8, refused}, {etl.Int(-1), etl.KindUint64, refused},
		{etl.Uint(1 << 63), etl.KindInt64, refused}, {etl.Decimal("18446744073709551615"), etl.KindUint64, "18446744073709551615"},
		{etl.Float(3), etl.KindInt32, "3"}, {etl.Float(3.5), etl.KindInt64, refused}, {etl.Float(math.NaN()), etl.KindInt64, refused},
		{etl.Int(1 << 53), etl.KindFloat64, "9007199254740992"}, {etl.Int(1<<53 + 1), etl.KindFloat64, refused}, {etl.Int(math.MaxInt64), etl.KindFloat64, refused},
		{etl.Float(0.1), etl.KindFloat32, "0.1"}, {etl.Float(0.123456789012), etl.KindFloat32, refused}, {etl.Int(1<<24 + 1), etl.KindFloat32, refused},
		{etl.Decimal("0.5"), etl.KindFloat64, "0.5"}, {etl.Decimal("0.12345678901234567890"), etl.KindFloat64, refused}, {etl.Decimal("1e999999999"), etl.KindInt64, refused},
		{etl.Float(19.99), etl.KindDecimal, "19.99"}, {etl.String("1.50"), etl.KindDecimal, "1.50"}, {etl.String("x"), etl.KindDecimal, refused}, {etl.Float(math.Inf(1)), etl.KindDecimal, refused},
		{etl.String("1"), etl.KindInt64, refused}, {etl.Bool(true), etl.KindInt64, refused}, {etl.Bool(true), etl.KindString, "true"},
		{etl.String("2024-01-02T03:04:05.5+02:00"), etl.KindTimestamp, "2024-01-02T01:04:05.5Z"},
		{etl.String("2024-01-02 03:04:05"), etl.KindTimestamp, "2024-01-02T03:04:05Z"},
		{etl.String("1969-12-31"), etl.KindDate, "1969-12-31"}, {etl.Time(time.Unix(1, 0)), etl.KindDate, refused},
		{etl.String("aGk="), etl.KindBinary, "aGk="}, {etl.String("?"), etl.KindBinary, refused},
	} {
		got, err := c.value.As(c.kind)
		if text := got.String(); err != nil && c.want != refused || err == nil && (text != c.want || !got.IsNull() && got.Kind() != c.kind) {
			t.Errorf("%s %s as %s: %s, %v", c.value.Kind(), c.value, c.kind, text, err)
		}
	}
}

func TestFloatsAreSpelledLikeJSON(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for range 10000 {
		f := rng.NormFloat64() * math.Pow10(rng.IntN(60)-30)
		if want, _ := json.Marshal(f); etl.Float(f).String() != string(want) {
			t.Fatalf("%s, want %s", etl.Float(f), want)
		}
	}
}

func TestNodeValueLosesNothing(t *testing.T) {
	for text, want := range map[string]etl.Value{
		`9007199254740993`: etl.Int(9007199254740993), `2.0`: etl.Int(2), `1e3`: etl.Int(1000), `-0.25`: etl.Float(-0.25),
		`0.30000000000000004`: etl.Float(0.30000000000000004), `1e300`: etl.Float(1e300), `1e400`: etl.Decimal("1e400"),
		`18446744073709551616`: etl.Decimal("18446744073709551616"), `1.00000000000000000001`: etl.Decimal("1.00000000000000000001"),
		`98765432109876.57`: etl.Decimal("98765432109876.57"), `0.10000000000000001`: etl.Float(0.1),
		`"a\nb"`: etl.String("a\nb"), `{ "a" : [1, 2] }`: etl.JSON(`{"a":[1,2]}`), `null`: {}, `true`: etl.Bool(true),
	} {
		n, err := new(tape.Parser).Parse([]byte(text))
		if got := etl.Node(n).Value(); err != nil || !got.Equal(want) {
			t.Errorf("%s: %s %s, %v", text, got.Kind(), got, err)
		}
	}
}
