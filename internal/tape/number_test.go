package tape_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/etl/etl/internal/tape"
)

func number(t *testing.T, text string) tape.Node {
	t.Helper()
	n, err := new(tape.Parser).Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestLossyAndLongNumbers(t *testing.T) {
	type answer struct{ lossy, long bool }
	for want, texts := range map[answer][]string{
		{false, false}: {"0", "-0.0", "0e999", "19.99", "9007199254740992", "0.30000000000000004", "1e18", "9e18", "9e99", "1e300", "1.5000000000000000000000", "5e-324"},
		{true, false}:  {"0.10000000000000001", "19.989999999999998", "1.2345678901234568e18", "4.9e-324"},
		{true, true}:   {"9007199254740993", "9007199254740994.0", "98765432109876.57", "1e400", "1e-400", "4e-324", "1.00000000000000000001"},
	} {
		for _, text := range texts {
			n := number(t, text)
			if got := (answer{n.Lossy(), n.Long()}); got != want {
				t.Errorf("%s is %+v", text, got)
			}
		}
	}
}

func TestNumbersThatAreNotLossySurviveAFloat(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 20000 {
		digits := strconv.FormatUint(1e18+rng.Uint64N(9e18), 10)[:2+rng.IntN(18)]
		point := 1 + rng.IntN(len(digits)-1)
		text := digits[:point] + "." + digits[point:]
		if rng.IntN(3) == 0 {
			text += fmt.Sprint("e", rng.IntN(700)-350)
		}
		n := number(t, text)
		want, _ := new(big.Rat).SetString(text)
		got, ok := new(big.Rat).SetString(strconv.FormatFloat(n.Float(), 'e', -1, 64))
		if !n.Lossy() && (!ok || got.Cmp(want) != 0) {
			t.Fatalf("%s comes back as %v", text, n.Float())
		}
		// However a float is printed, it stays one.
		f := math.Ldexp(rng.Float64(), rng.IntN(100)-50)
		if number(t, fmt.Sprint(f)).Lossy() || number(t, fmt.Sprintf("%.17g", f)).Long() {
			t.Fatalf("%v is not taken for a float", f)
		}
	}
}
