package codec_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/codec"
	"github.com/etl/etl/internal/tape"
)

// shout records its JSON, null included.
type shout struct{ text string }

func (s *shout) UnmarshalJSON(b []byte) error { s.text = strings.ToUpper(string(b)); return nil }

type (
	base struct {
		Shadowed, Promoted int
		Tie, Won           string
	}
	// Other is exported because encoding/json fills no other embedded pointer.
	Other struct {
		Tie    string
		Winner string `json:"Won"`
		Deep   *float64
	}
	narrow struct {
		K, Sk  int
		Name   string
		NAME   string
		Émigré bool
		Next   *narrow
	}
	wide struct {
		base
		*Other
		Shadowed string
		I8       int8
		I16      int16
		I32      int32
		I64      int64
		U8       uint8
		U64      uint64
		F32      float32
		F64      float64
		Flag     bool
		Renamed  string `json:"a name,omitempty"`
		Skipped  string `json:"-"`
		Dash     string `json:"-,"` //nolint:staticcheck // the name is a dash
		Quoted   int    `json:",string"`
		QuotedP  *bool  `json:",string"`
		QuotedS  string `json:",string"`
		PP       **string
		Bytes    []byte
		Items    []narrow
		Pointers []*int
		Empties  []struct{}
		Pair     [2]int
		Counts   map[string]int
		ByNumber map[int8]*narrow
		ByAddr   map[netip.Addr]bool
		Any      any
		Raw      json.RawMessage
		Number   json.Number
		Shout    shout
		ShoutP   *shout
		Addr     netip.Addr
		At       time.Time
		Inner    narrow
	}
)

// generate writes JSON that mostly suits t. It avoids the documented differences from encoding/json.
func generate(rnd *rand.Rand, t reflect.Type, depth int) string {
	pick := func(choices ...string) string { return choices[rnd.IntN(len(choices))] }
	if rnd.IntN(12) == 0 || depth > 4 {
		return "null"
	}
	if rnd.IntN(120) == 0 {
		return pick(`1.5`, `"x"`, `true`, `[]`, `{}`, `[1,"a"]`, `-1`, `300`, `1e999`, `18446744073709551616`)
	}
	list := func(open, end string, item func() string) string {
		items := make([]string, rnd.IntN(4))
		for i := range items {
			items[i] = item()
		}
		return open + strings.Join(items, " , ") + end
	}
	switch t {
	case reflect.TypeFor[time.Time]():
		return `"` + time.Unix(rnd.Int64N(4e9), rnd.Int64N(1e9)).UTC().Format(time.RFC3339Nano) + `"`
	case reflect.TypeFor[netip.Addr]():
		return pick(`"192.0.2.1"`, `"2001:db8::1"`)
	case reflect.TypeFor[json.Number]():
		return pick(`1.50`, `"12"`, `-1e400`)
	case reflect.TypeFor[[]byte]():
		return pick(`"aGk="`, `""`, `[1,2]`)
	case reflect.TypeFor[any](), reflect.TypeFor[json.RawMessage](), reflect.TypeFor[shout]():
		return pick(`{"a": [1, null, "\u00e9"], "b": {}}`, `9007199254740992`, `false`, `"s"`)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return generate(rnd, t.Elem(), depth)
	case reflect.String:
		return pick(`""`, `"plain"`, `"Côte"`, `"a\"b\\c\n\ud83d\ude00"`, `"\ud800"`)
	case reflect.Bool:
		return pick("true", "false")
	case reflect.Float32, reflect.Float64:
		return pick(fmt.Sprint(rnd.NormFloat64()), fmt.Sprintf("%.2f", rnd.Float64()*500), "-0", "1e30", "16777217")
	case reflect.Slice, reflect.Array:
		return list("[", "]", func() string { return generate(rnd, t.Elem(), depth+1) })
	case reflect.Map:
		return list("{", "}", func() string {
			key := fmt.Sprintf(`"%d"`, rnd.IntN(140)-5)
			if t.Key().Kind() == reflect.Struct {
				key = `"192.0.2.1"`
			}
			return key + ":" + generate(rnd, t.Elem(), depth+1)
		})
	case reflect.Struct:
		members := []string{`"":1`, `"unknown":{"K":"x"}`, `"Tie":"t"`}
		for _, f := range reflect.VisibleFields(t) {
			name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name == "" {
				name = f.Name
			}
			value := generate(rnd, f.Type, depth+1)
			if options == "string" && rnd.IntN(20) > 0 {
				value = string(tape.AppendQuoted(nil, value))
			}
			name = pick(name, name, strings.ToLower(name), strings.ToUpper(name), strings.NewReplacer("K", `\u212a`, "S", "ſ").Replace(name))
			if rnd.IntN(2) == 0 && f.IsExported() {
				members = append(members, `"`+name+`": `+value)
			}
		}
		rnd.Shuffle(len(members), reflect.Swapper(members))
		return "{" + strings.Join(members, ",") + "}"
	default:
		if t.Kind() >= reflect.Uint {
			return fmt.Sprint(rnd.Uint64() >> (64 - t.Bits()))
		}
		return fmt.Sprint(int64(rnd.Uint64()) >> (64 - t.Bits()))
	}
}

func decoder[T any](t testing.TB, arena *codec.Arena) func(text string) (*T, error) {
	t.Helper()
	d, err := codec.NewDecoder[T]()
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) (*T, error) {
		n, err := new(tape.Parser).Parse([]byte(text))
		if err != nil {
			return nil, err
		}
		v := d.New(arena)
		return v, d.Decode(arena, etl.Node(n), v)
	}
}

func TestAgreesWithEncodingJSON(t *testing.T) {
	const runs = 2000
	rnd, decode := rand.New(rand.NewPCG(7, 11)), decoder[wide](t, new(codec.Arena))
	var kept [][2]*wide
	for range runs {
		text := generate(rnd, reflect.TypeFor[wide](), 0)
		want := new(wide)
		wantErr := json.Unmarshal([]byte(text), want)
		got, err := decode(text)
		if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\ngot  %+v, %v\nwant %+v, %v", text, got, err, want, wantErr)
		}
		if err == nil {
			kept = append(kept, [2]*wide{got, want})
		}
	}
	if len(kept) < runs/2 || len(kept) > runs*19/20 {
		t.Errorf("%d of %d texts fit, which tests one outcome too little", len(kept), runs)
	}
	for _, pair := range kept {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Fatalf("later documents changed %+v", pair[0])
		}
	}
}

// The decoder accepts more than encoding/json, but never less, and never differently.
func FuzzDecode(f *testing.F) {
	rnd := rand.New(rand.NewPCG(1, 1))
	for range 10 {
		f.Add(generate(rnd, reflect.TypeFor[narrow](), 0))
		f.Add(generate(rnd, reflect.TypeFor[wide](), 0))
	}
	decodeWide, decodeNarrow := decoder[wide](f, new(codec.Arena)), decoder[narrow](f, nil)
	f.Fuzz(func(t *testing.T, text string) {
		if v, _ := decodeWide(text); v == nil {
			return
		}
		got, err := decodeNarrow(text)
		if want := new(narrow); json.Unmarshal([]byte(text), want) == nil && (err != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	})
}

func TestBeyondEncodingJSON(t *testing.T) {
	got, err := decoder[struct {
		Times []time.Time
		Whole []int
		Node  etl.Node
		Value etl.Value
		Any   []any
	}](t, nil)(`{"Times":["2024-03-01T10:00:00.5000000","2024-03-01T00:30:00+02:00","2024-03-01"],
		"Whole":[2.0,3e2],"Node":{"a":[1]},"Value":12345678901234567890.5,"Any":[9007199254740993,0.5]}`)
	if err != nil {
		t.Fatal(err)
	}
	const want = "[2024-03-01 10:00:00.5 +0000 UTC 2024-02-29 22:30:00 +0000 UTC 2024-03-01 00:00:00 +0000 UTC] [2 300] [1] 12345678901234567890.5"
	if text := fmt.Sprint(got.Times, " ", got.Whole, " ", got.Node.Get("a").Raw(), " ", got.Value); text != want {
		t.Errorf("got %s", text)
	}
	if want := []any{json.Number("9007199254740993"), 0.5}; !reflect.DeepEqual(got.Any, want) {
		t.Errorf("got %#v", got.Any)
	}
}

func TestErrorsNameThePath(t *testing.T) {
	for text, want := range map[string]string{
		`{"Items":[{},{"Next":{"k":"x"}}]}`: `Items[1].Next.k: the string "x" does not fit int`,
		`{"I8":128}`:                        `I8: the value 128 does not fit int8`,
		`{"Counts":{"a":1.5}}`:              `Counts.a: the value 1.5 does not fit int`,
		`{"Inner":[]}`:                      `Inner: an array does not fit codec_test.narrow`,
		`{"At":"soon"}`:                     `At: the string "soon" does not fit time.Time`,
		`{"Addr":"x"}`:                      `Addr: ParseAddr("x"): unable to parse IP`,
	} {
		if _, err := decoder[wide](t, nil)(text); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestDecodingHardlyAllocates(t *testing.T) {
	d, _ := codec.NewDecoder[wide]()
	n, _ := new(tape.Parser).Parse([]byte(`{"Items":[{"name":"a","Next":{"K":1}},{}],"PP":"p","At":"2024-01-01T00:00:00","F64":1.5,"other":1}`))
	arena := new(codec.Arena)
	if allocs := testing.AllocsPerRun(1000, func() {
		if err := d.Decode(arena, etl.Node(n), d.New(arena)); err != nil {
			t.Fatal(err)
		}
	}); allocs != 0 {
		t.Errorf("%v allocations per document", allocs)
	}
}
