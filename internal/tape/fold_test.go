package tape_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/etl/etl/internal/tape"
)

// denseText returns a text with enough values to be folded, which has part at several depths.
func denseText(part string) string {
	zeros := strings.Repeat("0,", 5000)
	return `{"first":` + part + `, "\u0061" : [ ` + zeros + `{"in":[` + zeros + part + `],"]":"}\\"} ],"last":` + part + `}`
}

func TestFoldedTextsReadLikeAnyOther(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	var p tape.Parser
	for _, seed := range seeds {
		text := denseText(seed)
		agreesWithStandardLibrary(t, &p, []byte(text))
		agreesWithStandardLibrary(t, &p, []byte("["+strings.Repeat(seed+",", 3)+strings.Repeat("1,", 9000)+seed+"]"))
		for range 10 {
			// The end of the text is read after the tape has filled up.
			mutated := []byte(text)
			mutated[len(text)-1-rng.IntN(2*len(seed)+30)] = seed[rng.IntN(len(seed))]
			p.Reset()
			agreesWithStandardLibrary(t, &p, mutated)
		}
	}
}

func TestFoldedTextsKeepTheirLimits(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for depth, ok := range map[int]bool{96: true, 97: false} {
		if _, err := new(tape.Parser).Parse([]byte(denseText(nested(depth)))); ok != (err == nil) {
			t.Errorf("depth %d: %v", depth, err)
		}
	}
	deep := tape.Parser{MaxDepth: 20000}
	if n, err := deep.Parse([]byte(nested(20000))); err != nil || n.Len() != 1 {
		t.Errorf("a text that is deeper than its tape is long: %v", err)
	}
	text := denseText("1")
	var syntax *tape.SyntaxError
	if _, err := new(tape.Parser).Parse([]byte(text[:len(text)-1])); !errors.As(err, &syntax) || !syntax.Truncated {
		t.Errorf("a text that is cut short gave %v", err)
	}
}

func TestTapeOfADenseTextStaysSmall(t *testing.T) {
	var p tape.Parser
	root, err := p.Parse([]byte(`{"Samples":[` + strings.Repeat("0,", 2_000_000) + `0],"Name":"x"}`))
	if err != nil {
		t.Fatal(err)
	}
	root, detached := root.Detach()
	if p.Size() > 3<<20 || detached > 100 {
		t.Errorf("the parser holds %d bytes, and the detached tape %d", p.Size(), detached)
	}
	allocations := testing.AllocsPerRun(1, func() {
		if root.Get("Name").Text() != "x" || root.Get("Samples").Len() != 2_000_001 {
			t.Error("the text was misread")
		}
	})
	if allocations > 2 {
		t.Errorf("reading took %v allocations", allocations)
	}
}
