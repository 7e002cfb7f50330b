package backtrack_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/backtrack"
)

func rehearse(t *testing.T, pattern, flags, text string, maxMoves int) (matches, moves int, err error) {
	t.Helper()
	p, err := backtrack.Parse(pattern, flags)
	if err != nil {
		t.Fatalf("/%s/%s: %v", pattern, flags, err)
	}
	units := utf16.Encode([]rune(text))
	runes := backtrack.NewText(len(units), func(i int) uint16 { return units[i] }, strings.Contains(flags, "u"))
	matches, err = p.Rehearse(runes, 0, false, func() bool {
		moves += backtrack.MovesPerReport
		return moves < maxMoves
	})
	if bound := p.Bound(len(units)); float64(moves) > 2*bound {
		t.Errorf("/%s/%s took %d moves, and its bound is %v", pattern, flags, moves, bound)
	}
	return matches, moves, err
}

func randomPattern(rng *rand.Rand, depth int) string {
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	var pattern string
	for range 1 + rng.IntN(3) {
		quantifier := pick("", "", "*", "+", "?", "*?", "+?", "{2}", "{1,2}")
		switch n := rng.IntN(10); {
		case n < 2 && depth > 0:
			pattern += pick("(", "(?:") + randomPattern(rng, depth-1) + pick("", "|"+randomPattern(rng, depth-1)) + ")" + quantifier
		case n == 2 && depth > 0:
			pattern += pick("(?=", "(?!", "(?<=", "(?<!") + randomPattern(rng, depth-1) + ")"
		case n == 3:
			pattern += pick("^", "$", `\b`, `\B`)
		default:
			pattern += pick("a", "b", "ab", "B", ".", `\w`, `\s`, "[^a]", "🦊") + quantifier
		}
	}
	return pattern
}

// A rehearsal bounds goja's work only if it goes the same way, and so ends with the same answer.
func TestRehearsalsAgreeWithGoja(t *testing.T) {
	rng := rand.New(rand.NewPCG(6, 6))
	var test func(pattern, flags, text string) bool
	rt := goja.New()
	f, err := rt.RunString("(pattern, flags, text) => new RegExp(pattern, flags).test(text)")
	if err != nil || rt.ExportTo(f, &test) != nil {
		t.Fatal(err)
	}
	const rounds = 5000
	found := 0
	for range rounds {
		pattern, flags := randomPattern(rng, 2), []string{"", "m", "s", "u"}[rng.IntN(4)]
		if rng.IntN(50) == 0 {
			flags = "i" // seldom, because it takes the parser milliseconds
		}
		if rng.IntN(5) == 0 {
			pattern = "(" + randomPattern(rng, 0) + ")" + pattern + `\1`
		}
		if flags != "u" {
			// goja misses some matches of half a character, as of /\w{2}🦊/ in "ab🦊". It then does less work, not more.
			pattern = strings.ReplaceAll(pattern, "🦊", "é")
		}
		var text string
		for range rng.IntN(10) {
			text += []string{"a", "a", "b", "A", " ", "\n", "🦊"}[rng.IntN(7)]
		}
		matches, _, err := rehearse(t, pattern, flags, text, 1<<24)
		if err != nil || (matches > 0) != test(pattern, flags, text) {
			t.Errorf("/%s/%s in %q: %d matches, %v", pattern, flags, text, matches, err)
		}
		found += matches
	}
	if found < rounds/5 || found > rounds*4/5 {
		t.Errorf("%d of %d patterns matched, which tests one outcome too little", found, rounds)
	}
}

func TestEndlessSearchesStop(t *testing.T) {
	text := strings.Repeat("a", 100) + "!"
	for _, pattern := range []string{`^(\w+\s?)*$`, `^(a|aa)+$`, `(?=(a+)+$)`, `^(a*)*\1$`, `(?<=^b(a|aa)+)!`, `.*a.*a.*a.*a.*(?=\d)`} {
		if _, moves, err := rehearse(t, pattern, "", text, 1<<18); !errors.Is(err, backtrack.ErrStopped) {
			t.Errorf("/%s/ ended after %d moves with %v", pattern, moves, err)
		}
	}
	if _, _, err := rehearse(t, `^(ab|c)*$`, "", strings.Repeat("abc", 1e5), 1<<30); !errors.Is(err, backtrack.ErrStack) {
		t.Errorf("a deep search gave %v", err)
	}
}

func TestUsualPatternsHaveLowBounds(t *testing.T) {
	for pattern, length := range map[string]int{`\s+`: 10000, `[^a-z0-9]`: 10000, `\d{4}-\d\d`: 2000, `^\s+|\s+$`: 63, `^[^@]+@[^@]+$`: 31} {
		p, err := backtrack.Parse(pattern, "ms")
		if err != nil || p.Bound(length) > 1<<16 {
			t.Errorf("/%s/: %v, %v", pattern, p.Bound(length), err)
		}
	}
}
