//go:build integration

package postgres_test

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
)

// testdata/format-1.json holds what the first release had stored at four points
// of one story: a position, and the source's state. Each test tells the story up
// to one point, and then goes on from the stored bytes.
func TestFormat1Resumes(t *testing.T) {
	toSnapshot := func(f *fixture) *feed {
		f.req.StateID = "released"
		f.exec(plainTable, products, "INSERT INTO t SELECT generate_series(1, 3000)")
		d := f.open()
		d.lookup("products/1")
		for f.req.From == nil {
			d.next()
		}
		return d
	}
	toReplacement := func(f *fixture) *feed {
		d := toSnapshot(f)
		d.catchUp()
		d.close()
		f.exec("ALTER TABLE t ADD n int DEFAULT 5")
		f.log = nil
		d = f.open()
		for len(f.log) < 2 || !d.positioned {
			d.next()
		}
		return d
	}
	// The slot's name is the same in each, so each needs a server of its own.
	for point, test := range map[string]func(*fixture){
		"snapshot": func(f *fixture) {
			toSnapshot(f).close()
			f.resumeFormat1("snapshot")
			f.equal(len(f.log), 3000)
		},
		"stream": func(f *fixture) {
			d := toSnapshot(f)
			d.catchUp()
			d.close()
			f.exec("UPDATE t SET v = 'new' WHERE id = 7")
			f.resumeFormat1("stream")
			f.equal(f.log[3000:], lines("put t/7"))
		},
		"replacement": func(f *fixture) {
			toReplacement(f).close()
			f.resumeFormat1("replacement")
			f.equal([]int{len(f.log), slices.Index(f.log, "sweep t")}, []int{3002, 3001})
		},
		"transaction": func(f *fixture) {
			d := toReplacement(f)
			d.catchUp()
			d.close()
			f.exec("INSERT INTO t SELECT generate_series(10001, 270000)")
			f.log = nil
			d = f.open()
			for len(f.log) == 0 || !d.positioned {
				d.next()
			}
			d.close()
			const deliveredByTheRelease = 250_880
			f.log = f.log[:deliveredByTheRelease]
			f.resumeFormat1("transaction")
			f.equal(len(f.log), 260_000)
		},
	} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, testenv.StartPostgres(t)))
		})
	}
}

// resumeFormat1 replaces the position and the state by stored ones, and runs. Only
// the numbers that a server hands out, such as OIDs and LSNs, are taken from the present ones.
func (f *fixture) resumeFormat1(point string) {
	text, err := os.ReadFile("testdata/format-1.json")
	f.must(err)
	var points map[string]struct {
		Position []byte
		State    map[string]string
	}
	f.must(json.Unmarshal(text, &points))
	stored := points[point]

	var present struct {
		Log  struct{ LSN uint64 }
		Scan struct {
			Cursor struct {
				Snapshot string
				Files    []json.Number
			}
		}
	}
	f.must(json.Unmarshal(f.req.From[32:], &present))
	binary.BigEndian.PutUint64(stored.Position[1:], present.Log.LSN)
	if cursor := present.Scan.Cursor; cursor.Files != nil {
		stored.Position = regexp.MustCompile(`"Files":\d+`).ReplaceAll(stored.Position, []byte(`"Files":`+cursor.Files[0]))
		stored.Position = regexp.MustCompile(`"Snapshot":"[^"]*`).ReplaceAll(stored.Position, []byte(`"Snapshot":"`+cursor.Snapshot))
	}
	tables, err := f.req.State.Get(f.ctx, "tables")
	f.must(err)
	identifier := regexp.MustCompile(`"(OID|Node|Membership)":\d+`)
	identifiers := identifier.FindAllString(string(tables), -1)
	stored.State["tables"] = identifier.ReplaceAllStringFunc(stored.State["tables"], func(string) string {
		next := identifiers[0]
		identifiers = identifiers[1:]
		return next
	})

	f.req.From, f.req.State = stored.Position, etltest.NewStore()
	for key, value := range stored.State {
		f.must(f.req.State.Apply(f.ctx, map[string][]byte{key: []byte(value)}))
	}
	// This attempt migrates the state, and is then killed before it has a position.
	d := f.open()
	f.must(d.Ack(f.ctx, f.req.From))
	d.close()

	f.run()
	f.mirrors("t")
	delivered := f.log
	f.exec("UPDATE products SET name = 'chai' WHERE id = 1")
	f.equal(f.run(), lines("put products/1"))
	f.log = delivered
}
