package tape_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/etl/etl/internal/tape"
)

var seeds = []string{
	`{"a":1,"b":[true,false,null,{"c":"d"}],"a":-0.5e+3}`, ` [ ] `, `{ "k" : { } , "l" : [ 1 , 2 ] }`,
	`"côte \u00e9\ud83d\ude00 \ud800 \"\\\/\b\f\n\r\t and a long tail!"`, `{"\u0061":12.50,"long key with ø":9007199254740993}`,
	`[0,-0,1e400,0.1,123456789012345,1234567.1234567,2.0,2e0]`, `{"a":}`, `[1,]`, `01`, "\"\x01\"", "\"\xff\"", `nul`,
}

func decode(t *testing.T, n tape.Node) any {
	switch n.Kind() {
	case tape.Object:
		m := map[string]any{}
		for c := n.Children(); c.Next(); {
			m[c.Key()] = decode(t, n.Get(c.Key()))
		}
		return m
	case tape.Array:
		items := make([]any, 0, n.Len())
		for c := n.Children(); c.Next(); {
			items = append(items, decode(t, c.Node))
		}
		return items
	case tape.String:
		var back string
		if err := json.Unmarshal(tape.AppendQuoted(nil, n.Text()), &back); err != nil {
			t.Fatal(err)
		}
		return back
	case tape.Number:
		want, _ := strconv.ParseFloat(n.Raw(), 64)
		if got := n.Float(); math.Float64bits(got) != math.Float64bits(want) {
			t.Fatalf("%s reads as %v", n.Raw(), got)
		}
		if i, ok := n.Int(); ok && float64(i) != want {
			t.Fatalf("%s reads as the integer %d", n.Raw(), i)
		}
		return json.Number(n.Raw())
	case tape.Null:
		return nil
	default:
		return n.Kind() == tape.True
	}
}

func agreesWithStandardLibrary(t *testing.T, p *tape.Parser, text []byte) {
	n, err := p.Parse(text)
	if valid := json.Valid(text) && utf8.Valid(text); valid != (err == nil) {
		t.Fatalf("%q: valid is %v, but the error is %v", text, valid, err)
	}
	if err != nil {
		return
	}
	var want any
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	var compact bytes.Buffer
	if err := errors.Join(d.Decode(&want), json.Compact(&compact, text)); err != nil {
		t.Fatal(err)
	}
	if got := decode(t, n); !reflect.DeepEqual(got, want) {
		t.Fatalf("%q reads as %v", text, got)
	}
	if got := n.AppendCompact(nil); !bytes.Equal(got, compact.Bytes()) {
		t.Fatalf("%q compacts to %q", text, got)
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range seeds {
		f.Add([]byte(s))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		agreesWithStandardLibrary(t, &tape.Parser{MaxDepth: 10000}, text)
	})
}

func TestMutatedTexts(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var p tape.Parser
	for i := range 50000 {
		text := []byte(seeds[rng.IntN(len(seeds))])
		for range rng.IntN(3) {
			other := seeds[rng.IntN(len(seeds))]
			if text[rng.IntN(len(text))] = other[rng.IntN(len(other))]; rng.IntN(4) == 0 {
				text[rng.IntN(len(text))] = byte(rng.Uint32())
			}
		}
		if i%10 == 0 {
			p.Reset()
		}
		agreesWithStandardLibrary(t, &p, text)
	}
}

func TestEveryPrefixIsTruncated(t *testing.T) {
	text := `{"a":[1.5e3,true,"ø\u00e9\n"], "b" : null}`
	for i := range len(text) {
		var syntax *tape.SyntaxError
		if _, err := new(tape.Parser).Parse([]byte(text[:i])); !errors.As(err, &syntax) || !syntax.Truncated {
			t.Errorf("%q: %v", text[:i], err)
		}
	}
}

func TestUTF8(t *testing.T) {
	var p tape.Parser
	for first := range 1 << 15 {
		for _, rest := range []string{"", "\x80", "\xbf\x80", "\x80\xc0"} {
			text := append([]byte{'"', byte(first>>8 | 0x80), byte(first)}, rest+`"`...)
			p.Reset()
			if _, err := p.Parse(text); (err == nil) != (utf8.Valid(text) && json.Valid(text)) {
				t.Fatalf("%q: %v", text, err)
			}
		}
	}
}

func TestDepthLimit(t *testing.T) {
	for depth, ok := range map[int]bool{100: true, 101: false} {
		_, err := new(tape.Parser).Parse([]byte(strings.Repeat("[", depth) + strings.Repeat("]", depth)))
		if ok != (err == nil) {
			t.Errorf("depth %d: %v", depth, err)
		}
	}
}
