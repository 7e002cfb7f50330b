package file

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

func fuzzSeeds() []string {
	return []string{
		"\ufeff{\"id\":1}\r\n\n{\"v\":\"\\\"\",\"@metadata\":{\"@id\":\"a\",\"@collection\":\"C\"}}\n{\"id\":1,\"@metadata\":{\"@deleted\":true}}",
		`{"@metadata":{"@id":"a"},"x":{"@metadata":{"@id":"b"}}}`,
		`{"id":"a","long enough for a word":"\"}\\","and":["éé\"éé]"]}`,
		`{"id":"a","\u0040metadata":{"@id":"b"}}`,
		`{"id":"a"}{"id":"b","s":",\"@metadata\":{\"@id\":\"c\"}}"}`,
		"[\n {\"_id\": 2.0, \"a\": [{}, {\"b\": \"]\"}]},\n 7, {\"Id\": \"x\",\n {\"id\": \"y\"}\n]",
		`{"BuildVersion":54,"Docs":[{"@metadata":{"@export-type":"Attachment"},"Size":3}"}],{"@metadata":{"@id":"A"}}],"Tombstones":[{"Key":"a"}]}`,
		`{"type":"FeatureCollection","features":[{"type":"Feature"},{"_id":{"$numberInt":"1"},"at":{"$date":1}}]}`,
		"Title\nid;n;text\n1;1.234,5;\"a\"\"\nb\"\n2;-3;5\" disk\nTotal;1;\n",
		"a\tb\r\n\"x\t01\r\nNULL\ttrue\r\n",
		"\xff\xfe{\x00\"\x00i\x00d\x00\"\x00:\x001\x00}\x00\n\x00",
		"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xabV\xcaLQ\xb22\xac\x05\x00",
		"\x28\xb5\x2f\xfd\x20\x08\x41\x00\x00{\"id\":1}",
	}
}

type bubbleClock struct{}

func (bubbleClock) Now() time.Time                         { return time.Now() }
func (bubbleClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

// reading is what a task holds after some runs over one file.
type reading struct {
	req  etl.Request
	docs map[string]string
	// cutShort means that a dead letter stands for the rest of the file.
	cutShort bool
}

func newReading() *reading {
	return &reading{etl.Request{MaxDocumentBytes: 400, Env: etl.Env{State: new(kv.Buffer), Workers: 1, Clock: bubbleClock{}}}, map[string]string{}, false}
}

func (r *reading) run(t *testing.T, path string) (changes int) {
	feed, err := New(path).Open(t.Context(), r.req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = feed.Close() }()
	for batch := (etl.Batch{}); !batch.CaughtUp; changes += len(batch.Changes) {
		if batch, err = feed.Next(t.Context()); err != nil {
			t.Fatal(err)
		}
		for _, c := range batch.Changes {
			r.cutShort = r.cutShort || c.Err != nil && strings.Contains(c.Err.Error(), "file cannot be read")
			if delete(r.docs, c.ID); c.Op == etl.OpPut && c.Err == nil {
				if r.docs[c.ID] = string(c.JSON); c.ID == "" || !json.Valid(c.JSON) || c.Root.Raw() != string(c.JSON) {
					t.Fatalf("delivered %q as %q", c.JSON, c.ID)
				}
			}
		}
		if batch.Position != nil {
			r.req.From = batch.Position
		}
	}
	return changes
}

// checkReader reads any bytes whole, and as a file that grows. Both must end with the same documents.
func checkReader(t *testing.T, name string, data []byte, cut uint16) {
	// In a bubble, files lie in the future and nothing waits for them to settle. Each write changes the size.
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), name)
		grown, fresh := newReading(), newReading()
		for _, text := range [][]byte{data[:int(cut)%(len(data)+1)], data} {
			if err := os.WriteFile(path, text, 0o600); err != nil {
				t.Fatal(err)
			}
			grown.run(t, path)
		}
		fresh.run(t, path)
		if name == "a.csv" && fresh.cutShort {
			// More text can make all of a CSV file unreadable, and its earlier rows then stay.
			maps.DeleteFunc(grown.docs, func(id, _ string) bool { return fresh.docs[id] == "" })
		}
		if !reflect.DeepEqual(grown.docs, fresh.docs) {
			t.Fatalf("%q cut at %d:\ngrown %q\nfresh %q", data, cut, grown.docs, fresh.docs)
		}
		if n := grown.run(t, path); n > 0 {
			t.Fatalf("%q: %d changes with nothing new", data, n)
		}
	})
}

func fuzzReader(f *testing.F, name string) {
	for _, seed := range fuzzSeeds() {
		f.Add([]byte(seed), uint16(9))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint16) { checkReader(t, name, data, cut) })
}

func FuzzLines(f *testing.F)  { fuzzReader(f, "a.jsonl") }
func FuzzValues(f *testing.F) { fuzzReader(f, "a.json") }
func FuzzCSV(f *testing.F)    { fuzzReader(f, "a.csv") }
func FuzzExport(f *testing.F) { fuzzReader(f, "a.ravendbdump") }

func FuzzPositions(f *testing.F) {
	f.Add([]byte(position{mainFeed, 1, 2}.encode()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := decodePosition(data, mainFeed); err == nil && !bytes.Equal(p.encode(), data) {
			t.Fatalf("position %x came back as %x", data, p.encode())
		}
	})
}

func TestMutatedSeeds(t *testing.T) {
	rng, seeds := rand.New(rand.NewPCG(1, 2)), fuzzSeeds()
	for range 400 {
		data := []byte(seeds[rng.IntN(len(seeds))])
		for range rng.IntN(3) {
			other := seeds[rng.IntN(len(seeds))]
			from, at := rng.IntN(len(other)), rng.IntN(len(data))
			data = slices.Replace(data, at, min(at+rng.IntN(3), len(data)), []byte(other[from:min(from+1+rng.IntN(12), len(other))])...)
		}
		checkReader(t, []string{"a.jsonl", "a.json", "a.ravendbdump", "a.csv"}[rng.IntN(4)], data, uint16(rng.Uint32()))
	}
}
