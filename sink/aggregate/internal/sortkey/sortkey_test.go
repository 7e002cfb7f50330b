package sortkey_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/sink/aggregate/internal/sortkey"
)

func encode(text string) (string, error) {
	n, err := new(tape.Parser).Parse([]byte(text))
	if err != nil {
		return "", err
	}
	key, err := sortkey.Append(nil, n)
	return string(key), err
}

func mustEncode(t *testing.T, text string) string {
	t.Helper()
	key, err := encode(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return key
}

// ascending has the spellings of one value in each row, the canonical one first.
func ascending() [][]string {
	return [][]string{
		{"null"}, {"false"}, {"true"},
		{"-10000000000000000", "-1e16"}, {"-9999999999999999"}, {"-9007199254740993"}, {"-9007199254740992"},
		{"-1.5"}, {"0", "-0", "0.0"}, {"1e-7"}, {"1", "1.0", "10e-1"}, {"2"}, {"10"},
		{"9007199254740992", "9007199254740992.0"}, {"9007199254740993"}, {"18446744073709551615"},
		{`""`}, {`"\u0000"`}, {`"\u0000\u0001"`}, {`"\u0000\u0002"`},
		{`"2024-01-01T00:00:00Z"`}, {`"2024-01-01T00:00:00.5Z"`}, {`"2024-01-01T00:00:00.55Z"`}, {`"2024-01-01T00:00:01Z"`},
		{`"Z"`}, {`"a"`, `"\u0061"`}, {`"ab"`}, {`"é"`},
		{"[]"}, {"[null]"}, {"[1]"}, {`[1,"a"]`, `[1.0, "a"]`}, {"[2]"},
		{"{}"}, {`{"a":1,"b":[2]}`, `{"b":[2],"a":1}`}, {`{"b":0}`},
	}
}

func TestOrderAndSpelling(t *testing.T) {
	var last string
	for _, row := range ascending() {
		key := mustEncode(t, row[0])
		if key <= last || last != "" && strings.HasPrefix(key, last) {
			t.Errorf("%s does not sort after the value before it", row[0])
		}
		last = key
		if text, rest := sortkey.AppendJSON(nil, key+"rest"); string(text) != row[0] || rest != "rest" {
			t.Errorf("%s came back as %s, leaving %q", row[0], text, rest)
		}
		for _, other := range row[1:] {
			if mustEncode(t, other) != key {
				t.Errorf("%s and %s differ", row[0], other)
			}
		}
	}
}

func TestNumbersThatCannotBeKeptAreRefused(t *testing.T) {
	for _, text := range []string{"0.12345678901234567890123", "1e999", "1e300"} {
		if _, err := encode(text); !errors.Is(err, sortkey.ErrNumber) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestRandomNumbersKeepTheirOrder(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		a := int64(rng.Uint64()) >> rng.IntN(64)
		b := a/2*2 + int64(rng.IntN(2))
		if got := cmp.Compare(mustEncode(t, strconv.FormatInt(a, 10)), mustEncode(t, strconv.FormatInt(b, 10))); got != cmp.Compare(a, b) {
			t.Fatalf("%d and %d compare as %d", a, b, got)
		}
		x, y := rng.NormFloat64()*math.Pow10(rng.IntN(60)-30), rng.NormFloat64()*math.Pow10(rng.IntN(60)-30)
		xs, _ := json.Marshal(x)
		ys, _ := json.Marshal(y)
		if got := cmp.Compare(mustEncode(t, string(xs)), mustEncode(t, string(ys))); got != cmp.Compare(x, y) {
			t.Fatalf("%s and %s compare as %d", xs, ys, got)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, row := range ascending() {
		f.Add(row[len(row)-1])
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := encode(text)
		if err != nil {
			return
		}
		back, rest := sortkey.AppendJSON(nil, key)
		if rest != "" || mustEncode(t, string(back)) != key {
			t.Fatalf("%s came back as %s", text, back)
		}
	})
}
