package pqfile_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
)

// value is the model of a cell: a null, a leaf, or an open token with the members of a list or struct.
type value struct {
	pqfile.Token
	members []value
}

// model is a table. Each row has a value for each column.
type model struct {
	columns []etl.Column
	rows    [][]value
}

type generator struct {
	*rand.Rand
	// distinct bounds the number of different values in a leaf, and nulls is their share in ten.
	distinct, nulls int
}

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.distinct, g.nulls = []int{3, 40, 1 << 30}[g.IntN(3)], []int{0, 2, 2, 6}[g.IntN(4)]
	return g
}

func (g *generator) column(name string, depth int) etl.Column {
	c := etl.Column{Name: name, Kind: etl.Kind(g.IntN(int(etl.KindList)))}
	switch choice := g.IntN(4); {
	case depth > 0 && choice < 2:
		c.Kind, c.Fields = etl.KindList, []etl.Column{g.column("element", depth-1)}
	case depth > 0 && choice == 2:
		c.Kind = etl.KindStruct
		for i := range g.IntN(4) {
			c.Fields = append(c.Fields, g.column(fmt.Sprint("f", i), depth-1))
		}
	case c.Kind == etl.KindDecimal:
		c.Precision, c.Scale = []int{9, 18, 19, 28, 38}[g.IntN(5)], 2
	}
	return c
}

// table has a column of each flat kind, and nested ones of random types.
func (g *generator) table(nested, rows int) model {
	var m model
	for kind := range etl.KindList {
		c := g.column("", 0)
		for c.Kind != kind {
			c = g.column("", 0)
		}
		c.Name = fmt.Sprint("flat", int(kind))
		m.columns = append(m.columns, c)
	}
	for i := range nested {
		m.columns = append(m.columns, g.column(fmt.Sprint("nested", i), 4))
	}
	for range rows {
		m.rows = append(m.rows, g.members(m.columns))
	}
	return m
}

func (g *generator) members(columns []etl.Column) (members []value) {
	for _, c := range columns {
		members = append(members, g.value(c))
	}
	return members
}

func (g *generator) value(c etl.Column) value {
	open := pqfile.Token{Kind: pqfile.OpenToken}
	switch {
	case c.Kind == etl.KindNull || g.IntN(10) < g.nulls:
		return value{}
	case c.Kind == etl.KindList:
		return value{open, g.members(slices.Repeat(c.Fields, g.IntN(4)))}
	case c.Kind == etl.KindStruct:
		return value{open, g.members(c.Fields)}
	default:
		return value{Token: leafToken(c, g.IntN(g.distinct))}
	}
}

// leafToken returns the nth value of a type. The first are its edge cases.
func leafToken(c etl.Column, n int) pqfile.Token {
	mixed := int64(uint64(n) * 0x9e3779b97f4a7c15)
	if edges := []int64{0, -1, math.MinInt64, math.MaxInt64}; n < len(edges) {
		mixed = edges[n]
	}
	word := func(w int64) pqfile.Token { return pqfile.Token{Kind: pqfile.WordToken, Word: uint64(w)} }
	text := func(s string) pqfile.Token { return pqfile.Token{Kind: pqfile.TextToken, Text: s} }
	switch c.Kind {
	case etl.KindBool:
		return word(int64(n % 2))
	case etl.KindInt8, etl.KindInt16, etl.KindInt32, etl.KindInt64:
		return word(mixed >> (64 - 8<<(c.Kind-etl.KindInt8)))
	case etl.KindUint8, etl.KindUint16, etl.KindUint32, etl.KindUint64:
		return word(int64(uint64(mixed) >> (64 - 8<<(c.Kind-etl.KindUint8))))
	case etl.KindFloat32, etl.KindFloat64:
		f := float64(mixed>>48) / 4
		if edges := []float64{0, 1.5, -2, math.Copysign(0, -1), math.Inf(-1), quietNaN}; n < len(edges) {
			f = edges[n]
		}
		return word(int64(math.Float64bits(f)))
	case etl.KindDate:
		return word(mixed >> 48)
	case etl.KindTimestamp, etl.KindLocalTimestamp:
		return word(mixed >> 12)
	case etl.KindDecimal:
		unscaled := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(c.Precision)), nil)
		unscaled.Sub(unscaled, big.NewInt(1)).Mul(unscaled, big.NewInt(mixed)).Rsh(unscaled, 63)
		return text(string(unscaled.Mod(unscaled, twoTo128()).FillBytes(make([]byte, 16))))
	case etl.KindJSON:
		return text(fmt.Sprintf(`{"n":%d}`, n))
	case etl.KindBinary:
		return text(strings.Repeat(fmt.Sprint("\xff\x00", n), n%3))
	default:
		return text(strings.Repeat(fmt.Sprint("é", n), n%5))
	}
}

// quietNaN has the bits that survive a float32, and other programs.
var quietNaN = math.Float64frombits(0x7ff8 << 48)

func twoTo128() *big.Int { return new(big.Int).Lsh(big.NewInt(1), 128) }

// number returns a leaf that is an integer, a decimal, a date or a timestamp.
func number(kind etl.Kind, t pqfile.Token) *big.Int {
	switch {
	case t.Kind == pqfile.TextToken:
		i := new(big.Int).SetBytes([]byte(t.Text))
		if t.Text[0] >= 0x80 {
			i.Sub(i, twoTo128())
		}
		return i
	case kind == etl.KindUint64:
		return new(big.Int).SetUint64(t.Word)
	default:
		return big.NewInt(int64(t.Word))
	}
}

// format prints a value as the Python program in readers_test.go does.
func (v value) format(c etl.Column) string {
	switch {
	case v.Kind == pqfile.NullToken:
		return "null"
	case c.Kind == etl.KindList:
		return formatMembers(v.members, slices.Repeat(c.Fields, len(v.members)))
	case c.Kind == etl.KindStruct && len(c.Fields) == 0:
		return "[null]"
	case c.Kind == etl.KindStruct:
		return formatMembers(v.members, c.Fields)
	case v.Kind == pqfile.TextToken && c.Kind != etl.KindDecimal:
		return fmt.Sprintf("x%x", v.Text)
	default:
		return number(c.Kind, v.Token).String()
	}
}

func formatMembers(members []value, columns []etl.Column) string {
	parts := slices.Repeat([]string{"null"}, len(columns))
	for i, member := range members {
		parts[i] = member.format(columns[i])
	}
	return "[" + strings.Join(parts, " ") + "]"
}

func (m model) lines() []string {
	lines := make([]string, len(m.rows))
	for i, row := range m.rows {
		lines[i] = formatMembers(row, m.columns)
	}
	return lines
}

func wantLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: row %d is\n%.3000s\nwant\n%.3000s", what, i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d rows, want %d", what, len(got), len(want))
	}
}

// encode closes a struct before its trailing nulls.
func (v value) encode(cell *pqfile.CellBuilder, c etl.Column) {
	switch v.Kind {
	case pqfile.WordToken:
		cell.Word(v.Word)
	case pqfile.TextToken:
		cell.Text(v.Text)
	case pqfile.OpenToken:
		members := v.members
		for c.Kind == etl.KindStruct && len(members) > 0 && members[len(members)-1].Kind == pqfile.NullToken {
			members = members[:len(members)-1]
		}
		cell.Open()
		for i, member := range members {
			member.encode(cell, c.Fields[i%len(c.Fields)])
		}
		cell.Close()
	default:
		cell.Null()
	}
}

func decodeValue(cell string) value {
	r := pqfile.NewCellReader(cell)
	v := value{Token: r.Next()}
	for v.Kind == pqfile.OpenToken && r.More() {
		v.members = append(v.members, decodeValue(r.Value()))
	}
	return v
}

func (m model) batch(rows [][]value) *pqfile.Batch {
	b := &pqfile.Batch{Rows: len(rows), Texts: new(pqfile.Texts), Vectors: make([]pqfile.Vector, len(m.columns))}
	var cell pqfile.CellBuilder
	for _, row := range rows {
		for i, v := range row {
			vector := &b.Vectors[i]
			switch v.Kind {
			case pqfile.NullToken:
				vector.Levels = append(vector.Levels, 0)
				continue
			case pqfile.OpenToken:
				cell.Reset()
				v.encode(&cell, m.columns[i])
				v.Word = b.Texts.AddBinary(cell.Cell())
			case pqfile.TextToken:
				var valid bool
				if v.Word, valid = b.Texts.Add(v.Text); !valid {
					v.Word = b.Texts.AddBinary(v.Text)
				}
			default:
			}
			vector.Levels, vector.Cells = append(vector.Levels, 1), append(vector.Cells, v.Word)
		}
	}
	return b
}

// add appends a batch's rows to the model.
func (m *model) add(b *pqfile.Batch) error {
	next := make([]int, len(m.columns))
	for row := range b.Rows {
		values := make([]value, len(m.columns))
		for i, c := range m.columns {
			if b.Vectors[i].Levels[row] == 0 {
				continue
			}
			word := b.Vectors[i].Cells[next[i]]
			next[i]++
			switch {
			case c.Kind == etl.KindList || c.Kind == etl.KindStruct:
				values[i] = decodeValue(string(b.Texts.At(word)))
			case pqfile.IsText(c.Kind):
				values[i].Token = pqfile.Token{Kind: pqfile.TextToken, Text: string(b.Texts.At(word))}
			default:
				values[i].Token = pqfile.Token{Kind: pqfile.WordToken, Word: word}
			}
		}
		m.rows = append(m.rows, values)
	}
	return nil
}

// write returns a file of up to three row groups.
func (m model) write(t *testing.T, w pqfile.Writer, layout *pqfile.Layout) ([]byte, *pqfile.Footer) {
	t.Helper()
	var out bytes.Buffer
	w.Start(layout, &out)
	for rows := range slices.Chunk(m.rows, len(m.rows)*2/5+1) {
		must(t, w.Encode(m.batch(rows)))
	}
	footer, err := w.Finish()
	must(t, err)
	if footer.Size != int64(out.Len()) || footer.Rows != int64(len(m.rows)) {
		t.Fatalf("the footer of %d rows in %d bytes says %d and %d", len(m.rows), out.Len(), footer.Rows, footer.Size)
	}
	return out.Bytes(), footer
}

func openAt(t *testing.T, data []byte) *pqfile.File {
	t.Helper()
	f, err := pqfile.OpenAt(bytes.NewReader(data), int64(len(data)))
	must(t, err)
	return f
}

// readLines reads any program's file.
func readLines(t *testing.T, data []byte, layout *pqfile.Layout) []string {
	t.Helper()
	m := model{columns: layout.Columns}
	must(t, new(pqfile.Reader).Split(openAt(t, data), layout, 100_000, nil, m.add))
	return m.lines()
}

func layoutOf(t *testing.T, options pqfile.Options, columns ...etl.Column) *pqfile.Layout {
	t.Helper()
	layout, err := options.Layout(columns)
	must(t, err)
	return layout
}

// restricted has every option that a table format may set, with field ids that follow from the names.
func restricted() pqfile.Options {
	ids := map[string]int32{}
	return pqfile.Options{Signed: true, JSONAsString: true, NullAs: etl.KindString, NarrowDecimals: true, FieldID: func(path []string) int32 {
		key := strings.Join(path, "/")
		if ids[key] == 0 {
			ids[key] = int32(len(ids) + 1)
		}
		return ids[key]
	}}
}

func listOf(name string, item etl.Column) etl.Column {
	item.Name = "element"
	return etl.Column{Name: name, Kind: etl.KindList, Fields: []etl.Column{item}}
}

func structOf(name string, fields ...etl.Column) etl.Column {
	return etl.Column{Name: name, Kind: etl.KindStruct, Fields: fields}
}

func word(w uint64) value { return value{Token: pqfile.Token{Kind: pqfile.WordToken, Word: w}} }

func text(s string) value { return value{Token: pqfile.Token{Kind: pqfile.TextToken, Text: s}} }

func group(members ...value) value { return value{pqfile.Token{Kind: pqfile.OpenToken}, members} }
