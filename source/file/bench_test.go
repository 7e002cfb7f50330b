package file_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

const benchDocuments = 100_000

type systemClock struct{}

func (systemClock) Now() time.Time                         { return time.Now() }
func (systemClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

func orders(n int) string {
	const line = `{"Product":"products/339-A","ProductName":"Alder Côte","PricePerUnit":190.52,"Quantity":13,"Discount":0.1}`
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, `{"Company":"companies/%d-A","Employee":"employees/6-A","OrderedAt":"2025-06-11T17:15:04.0000000",`+
			`"ShipTo":{"Line1":"627 Elm Street","Line2":null,"City":"Birch","PostalCode":"87921","Country":"Sweden"},"Freight":144.03,`+
			`"Lines":[%s],"@metadata":{"@id":"orders/%d-A","@collection":"Orders"}}`+"\n", i%5000, strings.Repeat(line+",", i%6)+line, i)
	}
	return b.String()
}

// restart gives the folder a new, embedded state.
func (f *folder) restart() {
	store, err := etl.OpenStateDir(f.t.TempDir())
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, store.Close()) })
	f.req.State, f.req.From, f.req.Clock = store, nil, systemClock{}
}

func (f *folder) skim() (count int) {
	feed := f.open()
	for batch := (etl.Batch{}); !batch.CaughtUp; {
		var err error
		batch, err = feed.Next(f.t.Context())
		must(f.t, err)
		if count += len(batch.Changes); batch.Done != nil {
			batch.Done()
		}
		if batch.Position != nil {
			f.req.From = batch.Position
		}
	}
	must(f.t, feed.Close())
	return count
}

func eachFormat(b *testing.B, run func(*testing.B, *folder)) {
	text := orders(benchDocuments)
	array := "[" + strings.ReplaceAll(strings.TrimSpace(text), "\n", ",") + "]"
	for _, c := range []struct {
		name string
		data func() string
	}{
		{"a.jsonl", func() string { return text }},
		{"a.json", func() string { return array }},
		{"a.jsonl.gz", func() string { return gzipped(b, text) }},
		{"a.ravendbdump", func() string { return zstded(b, `{"BuildVersion":54,"Docs":`+array+"}") }},
	} {
		b.Run(c.name[2:], func(b *testing.B) {
			f := newFolder(b)
			f.write(c.name, c.data())
			run(b, f)
		})
	}
}

// BenchmarkParseAlone is the floor for BenchmarkRead.
func BenchmarkParseAlone(b *testing.B) {
	f := newFolder(b)
	f.write("a.jsonl", orders(benchDocuments))
	var parser tape.Parser
	for b.Loop() {
		text, err := os.ReadFile(f.path("a.jsonl"))
		must(b, err)
		for line := range bytes.Lines(text) {
			parser.Reset()
			if _, err := parser.Parse(line); err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkRead(b *testing.B) {
	eachFormat(b, func(b *testing.B, f *folder) {
		f.req.Workers = 0
		for b.Loop() {
			f.restart()
			if f.skim() != benchDocuments {
				b.Fatal("documents are missing")
			}
		}
	})
}

func BenchmarkFirstLookup(b *testing.B) {
	eachFormat(b, func(b *testing.B, f *folder) {
		f.req.Workers = 0
		for b.Loop() {
			f.restart()
			if f.lookup("orders/7-A")[0] == nil {
				b.Fatal("not found")
			}
		}
	})
}

func BenchmarkLookup(b *testing.B) {
	eachFormat(b, func(b *testing.B, f *folder) {
		f.restart()
		feed := f.open()
		defer func() { must(b, feed.Close()) }()
		for _, size := range []int{1, 1000} {
			b.Run(fmt.Sprint(size), func(b *testing.B) {
				ids := make([]string, size)
				lookup := func() {
					for i := range ids {
						ids[i] = fmt.Sprintf("orders/%d-A", rand.IntN(benchDocuments))
					}
					if docs, err := feed.(etl.Lookuper).Lookup(b.Context(), ids); err != nil || docs[0] == nil {
						b.Fatal("not found", err)
					}
				}
				for lookup(); b.Loop(); {
					lookup()
				}
			})
		}
	})
}

// BenchmarkEditFirstLine is the costly case, in which every block moves.
func BenchmarkEditFirstLine(b *testing.B) {
	f, text := newFolder(b), orders(benchDocuments)
	f.restart()
	f.write("a.jsonl", text)
	f.skim()
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		f.write("a.jsonl", lines("a="+strings.Repeat("x", i))+text)
		time.Sleep(20 * time.Millisecond) // the feed would wait for the file to settle
		b.StartTimer()
		if changes := f.skim(); changes != 1 {
			b.Fatal(changes, "changes")
		}
	}
}

// BenchmarkSeveralCollections reads files whose ids must first be checked against each other.
func BenchmarkSeveralCollections(b *testing.B) {
	f := newFolder(b)
	for _, name := range []string{"a", "b"} {
		f.write(name+".jsonl", strings.ReplaceAll(lines(numbered(5*benchDocuments)...), `"id":"d`, `"id":"`+name))
	}
	f.req.Workers = 0
	for b.Loop() {
		f.restart()
		if f.skim() != 10*benchDocuments {
			b.Fatal("documents are missing")
		}
	}
}

func BenchmarkManyFiles(b *testing.B) {
	f := newFolder(b)
	for i := range benchDocuments / 2 {
		f.write(fmt.Sprintf("%d/a.jsonl", i), lines(fmt.Sprintf("a/%d=1", i)))
	}
	f.req.Workers = 0
	for b.Loop() {
		f.restart()
		if f.skim() != benchDocuments/2 || f.skim() != 0 {
			b.Fatal("documents are missing or repeated")
		}
	}
}
