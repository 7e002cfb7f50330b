package table

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/table/catalog"
	hive "github.com/etl/etl/partition"
)

// These tests take the parts one by one. Those of sink/parquet run them together.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDocSetAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var s docSet
	for round := range 4 {
		last, hashes := map[xxh3.Uint128]uint32{}, []xxh3.Uint128(nil)
		for range 3000 {
			// Few keys, some at the very top, make probes long and wrap around.
			h := xxh3.Uint128{Hi: -random.Uint64N(64) << 58, Lo: random.Uint64N(20)}
			last[h] = s.add(h)
			hashes = append(hashes, h)
			if random.IntN(300) == 0 {
				s.update(nil)
			}
		}
		s.update(nil)
		for doc, h := range hashes {
			got := s.last(h)
			if got != last[h] || s.superseded.has(uint32(doc)) != (last[h] != uint32(doc)) {
				t.Fatalf("result %d: the last is %d, want %d", doc, got, last[h])
			}
		}
		if doc := s.last(xxh3.Uint128{Hi: hashes[0].Hi, Lo: 99}); doc != noDoc {
			t.Errorf("another document with a known key gave %d", doc)
		}
		s.reset(round%2 == 0)
	}
}

func TestPackedRowsComeBackAsColumns(t *testing.T) {
	m := &memtable{rowGroupBytes: 1 << 20}
	shape := &etl.Shape{Table: "T", Columns: []etl.Column{{Name: "v", Kind: etl.KindInt64}}}
	tb := &table{Table: new(catalog.Table), format: Plain{}}
	var bindings []schema.Binding
	var err error
	tb.Schema, bindings, err = tb.Schema.Bind(shape, tb.Settings)
	must(t, err)
	plan, part, p := m.addPlan(newRowPlan(tb, bindings)), &partition{table: tb}, new(packer)
	plan.shape = shape

	// The values take cells of every length. Every third is null, and every fifth document is superseded.
	var superseded bitset
	var want []string
	for doc := range uint32(50) {
		v := etl.Int(-1 << doc)
		if doc%2 == 0 {
			v = etl.Int(1<<doc - 1)
		}
		if doc%3 == 0 {
			v = etl.Value{}
		}
		p.doc.bytes = nil
		row := &etl.Row{Shape: shape, Values: []etl.Value{v}}
		weight, next, err := p.packRow(plan, row, "id", &m.texts)
		if next != nil {
			tb.Schema = next
			plan = m.addPlan(newRowPlan(tb, bindings))
			plan.shape = shape
			weight, _, err = p.packRow(plan, row, "id", &m.texts)
		}
		must(t, err)
		m.addRow(part, doc, p.doc.bytes, weight)
		if doc%5 == 0 {
			superseded.set(doc)
		} else {
			want = append(want, v.String())
		}
	}
	// The table gains a column before the rows are encoded.
	tb.Schema, _, err = tb.Schema.Bind(&etl.Shape{Table: "T", Columns: []etl.Column{{Name: "late", Kind: etl.KindBool}}}, tb.Settings)
	must(t, err)
	must(t, m.fit())
	batch, docs := new(matrix).unpack(m.rowBuffers[0], m, tb.layout, superseded)
	var got []string
	cells := batch.Vectors[2].Cells
	for _, level := range batch.Vectors[2].Levels {
		if level == 0 {
			got = append(got, "null")
			continue
		}
		got, cells = append(got, fmt.Sprint(int64(cells[0]))), cells[1:]
	}
	if !slices.Equal(got, want) || len(docs) != len(want) || len(batch.Vectors[3].Cells) > 0 {
		t.Errorf("got %q of %d documents, want %q", got, len(docs), want)
	}
}

func TestCompactionKeepsFewFilesAndRewritesLittle(t *testing.T) {
	const fileBytes = 1 << 20
	random := rand.New(rand.NewPCG(1, 1))
	var sizes []int64
	var added, written int64
	for range 5000 {
		var plans []*filePlan
		for _, size := range sizes {
			plans = append(plans, &filePlan{stored: make([]*storedFile, 1), size: size})
		}
		g := &rowGroup{rows: 1, spooled: spooled{size: 1 + random.Int64N(4000)}}
		added += g.size
		sizes = nil
		small, total := 0, int64(0)
		for _, plan := range compact(place(plans, []*rowGroup{g}, fileBytes), fileBytes, false) {
			sizes = append(sizes, plan.size)
			total += plan.size
			if plan.changes() {
				written += plan.size
			}
			if plan.size <= fileBytes/2 {
				small++
			}
		}
		if small > maxSmallFiles || total != added || slices.Max(sizes) > fileBytes {
			t.Fatalf("%d bytes are in files of the sizes %v", added, sizes)
		}
	}
	if written > 10*added {
		t.Errorf("%d bytes were written for %d", written, added)
	}
}

func TestNewRowsJoinAFileThatIsRewrittenAnyway(t *testing.T) {
	clean, dirty := &filePlan{stored: make([]*storedFile, 1), size: 10}, &filePlan{stored: make([]*storedFile, 1), size: 100, dirty: true}
	plans := place([]*filePlan{clean, dirty}, []*rowGroup{{rows: 1, spooled: spooled{size: 10}}, {}, {rows: 1, spooled: spooled{size: 10}}}, 100)
	if len(plans) != 3 || clean.changes() || len(dirty.rowGroups) != 1 || len(plans[2].rowGroups) != 1 {
		t.Errorf("got %+v", plans)
	}
}

func TestSpellingsNeverCollide(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	s := &speller{table: &table{Table: new(catalog.Table), format: Plain{}}, first: map[string]string{}, shared: func() bool { return false }}
	parts := []string{"a", "A", "f", "F", "/", "é", "É", "e\u0301", "σ", "ς", "Σ", "k", "\u212a", "null", "NULL", "1"}
	folderOf, valueOf := map[string]string{}, map[string]string{}
	for range 5000 {
		value := ""
		for range 1 + random.IntN(3) {
			value += parts[random.IntN(len(parts))]
		}
		plain, err := hive.Path([]etl.Field{etl.F("p", etl.String(value))})
		must(t, err)
		folder, err := s.spell(t.Context(), plain)
		must(t, err)
		if read, _ := url.PathUnescape(folder); read != "p="+value {
			t.Fatalf("%q is spelt %q", value, folder)
		}
		if other, ok := valueOf[foldPath(folder)]; ok && other != value {
			t.Fatalf("%q and %q share the folder %q", value, other, folder)
		}
		if earlier, ok := folderOf[value]; ok && earlier != folder {
			t.Fatalf("%q is spelt both %q and %q", value, earlier, folder)
		}
		folderOf[value], valueOf[foldPath(folder)] = folder, value
	}
}

func TestSpoolOverflowsToAFile(t *testing.T) {
	s := spool{limit: 5}
	var items []spooled
	texts := []string{"abc", "defg", "hi", "jkl"}
	for _, text := range texts {
		item, err := s.put([]byte(text))
		must(t, err)
		items = append(items, item)
	}
	for i, text := range texts {
		if data, err := s.take(&items[i]); err != nil || string(data) != text {
			t.Errorf("got %q, %v, want %q", data, err, text)
		}
	}
	if s.held != 5 || s.size() != 12 {
		t.Errorf("%d of %d bytes were in memory", s.held, s.size())
	}
	must(t, s.reset())
}
