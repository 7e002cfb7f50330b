package file_test

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"strings"
	"testing"
)

// restore returns a folder and a state as the first release left them, and the rows that its sink had.
func restore(t *testing.T, fixture string) (*folder, map[string]string) {
	var saved struct {
		Collections []string
		Files, Rows map[string]string
		State       map[string][]byte // by the key in hex
		Position    []byte
	}
	text, err := os.ReadFile(fixture)
	must(t, errors.Join(err, json.Unmarshal(text, &saved)))
	f := newFolder(t, saved.Collections...)
	f.req.From = saved.Position
	for name, text := range saved.Files {
		f.write(name, text)
	}
	for encoded, value := range saved.State {
		key, err := hex.DecodeString(encoded)
		must(t, errors.Join(err, f.req.State.Apply(t.Context(), map[string][]byte{string(key): value})))
	}
	return f, saved.Rows
}

// In this state a delete in users.jsonl has removed order 3, and orders have loaded customers under each kind of name.
func TestTaskGoesOnFromTheFirstFormat(t *testing.T) {
	for kill := range 3 {
		f, rows := restore(t, "testdata/format-1-task.json")
		s, sink := &shop{folder: f, collections: f.req.Collections}, &currentTable{rows: rows, lives: kill}
		expect := func(want map[string]string) {
			t.Helper()
			if err := s.runTask(f.req.State, sink); errors.Is(err, errKilled) {
				must(t, s.runTask(f.req.State, sink))
			} else {
				must(t, err)
			}
			if !maps.Equal(sink.rows, want) {
				t.Fatalf("killed at commit %d:\n got %q\nwant %q", kill, sink.rows, want)
			}
		}
		want := maps.Clone(rows)
		want["3"] = "orders:c Ann a failed none"
		expect(want)

		f.add("customers.jsonl", lines("2=Rob", "9=Ivy", "8=Hal", "-1"))
		expect(map[string]string{
			"1": "orders:a Rob b failed none", "2": "orders:b Ivy none Ivy none", "3": "orders:c none a a none", "4": "orders:d Hal none Hal none",
		})
		must(t, f.req.State.Scan(t.Context(), "", "", func(key string, value []byte) bool {
			if strings.Contains(string(value), `"Plain"`) {
				t.Errorf("a checkpoint of the first format is left at %q", key)
			}
			return true
		}))
	}
}

// Here a lookup has seen users 7 and 8 in a file that was removed before the feed had delivered it.
func TestLookupsOfTheFirstFormatArePutRight(t *testing.T) {
	f, _ := restore(t, "testdata/format-1-killed.json")
	f.expect("users/8->", "8->", "users/7->Ann", "7->Ann")
	f.expect()
}

// The first reader took three of these six records for dead letters, or for documents of the wrong collection.
// The others keep their ids, and are not delivered again.
func TestFilesAreReadAgainWhereTheFirstReaderFailed(t *testing.T) {
	f, _ := restore(t, "testdata/first-reader.json")
	killed := f.open()
	_, err := killed.Next(t.Context())
	must(t, errors.Join(err, killed.Close()))

	changes := f.run()
	same(t, brief(changes), []string{"-@export.jsonl:2", "-@log.jsonl:1", "5=b", changes[3].ID + "=c", "items/1=d"})
	if changes[4].Collection != "Items" {
		t.Errorf("the collection is %s", changes[4].Collection)
	}
	f.add("users.jsonl", `{"ID":3,"_id":2,"v":"g"}`+"\n")
	f.expect("2=g")
}
