package file_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/etl/etl"
	"github.com/etl/etl/source/file"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const (
		one, two = `{"id":"1","v":"é"}`, `{"v":"}\"]\\","id":"2"}`
		clean    = one + "\n" + two + "\n"
		pretty   = "[\r\n  {\r\n    \"id\": 1,\r\n    \"v\": \"é\"\r\n  },\r\n  " + two + "\r\n]\r\n"
	)
	utf16 := func(order unicode.Endianness, text string) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		must(t, err)
		return text
	}
	for name, text := range map[string]string{
		"clean.jsonl":         clean,
		"clean.ndjson":        clean,
		"UPPER.JSONL":         clean,
		"bom.jsonl":           "\ufeff" + clean,
		"joined-boms.jsonl":   "\ufeff" + one + "\n\ufeff" + two,
		"crlf.jsonl":          one + "\r\n" + two + "\r\n",
		"cr.jsonl":            one + "\r" + two + "\r",
		"blank.jsonl":         "\n\n  " + one + " \t\n \r\n" + two + "\n\n ",
		"unended.jsonl":       one + "\n" + two,
		"run-together.jsonl":  one + two + "\n",
		"numbers.jsonl":       `{"id":1.0,"v":"é"}` + "\n" + strings.Replace(two, `"2"`, "2", 1),
		"other-ids.jsonl":     `{"_id":{"$oid":"1"},"v":"é"}` + "\n" + strings.Replace(two, `"id"`, `"id":null,"Id"`, 1),
		"powershell.jsonl":    utf16(unicode.LittleEndian, clean),
		"big-endian.json":     utf16(unicode.BigEndian, pretty),
		"packed.jsonl.gz":     gzipped(t, clean),
		"members.JSONL.GZ":    gzipped(t, one+"\n") + gzipped(t, two),
		"utf16.json.gz":       gzipped(t, utf16(unicode.LittleEndian, pretty)),
		"unpacked.jsonl.gz":   clean,
		"array.json":          "[" + one + "," + two + "]",
		"pretty.json":         "\ufeff" + pretty,
		"trailing-comma.json": "[" + one + "," + two + ",]",
		"array.jsonl":         pretty,
		"lines.json":          clean,
		"two-arrays.json":     "[" + one + "]\n[" + two + "]",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFolder(t)
			f.write(name, text)
			f.expect("1=é", `2=}\"]\\`)
			f.expect()
			if docs := f.lookup("2", "3"); docs[0] == nil || !strings.Contains(string(docs[0].JSON), `"}\"]\\"`) || docs[1] != nil {
				t.Errorf("lookup gave %v", docs)
			}
			if f.log.Len() > 0 {
				t.Errorf("warned: %s", &f.log)
			}
		})
	}
}

func TestIdentity(t *testing.T) {
	f := newFolder(t)
	f.write("shop/Orders.json", `{"id": "no", "@metadata": {"@id": "a", "@collection": "Sales", "@last-modified": "2020-01-02T03:04:05+01:00"}}`)
	f.write("shop/Items.ndjson.gz", gzipped(t, `{"_id":"no","Id":9007199254740993}`))
	saved := time.Date(2021, 1, 1, 0, 0, 0, 0, time.UTC)
	must(t, os.Chtimes(f.path("shop/Items.ndjson.gz"), saved, saved))
	want := []string{"9007199254740993 Items 2021-01-01T00:00:00Z", "a Sales 2020-01-02T02:04:05Z"}
	describe := func(d *etl.Document) string { return d.ID + " " + d.Collection + " " + d.Modified.Format(time.RFC3339) }

	changes, docs := f.run(), f.lookup("9007199254740993", "A")
	same(t, []string{describe(&changes[0].Document), describe(&changes[1].Document)}, want)
	same(t, []string{describe(docs[0]), describe(docs[1])}, want)
	if changes[1].Place != "shop/Orders.json" || changes[1].Revision != docs[1].Revision {
		t.Errorf("place %q, revisions %q and %q", changes[1].Place, changes[1].Revision, docs[1].Revision)
	}
}

func TestBrokenRecords(t *testing.T) {
	good := func(id string) string { return strings.TrimSpace(lines(id + "=1")) }
	for _, c := range []struct {
		name, text, cause string
		want              []string
	}{
		{"a.jsonl", good("a") + "\n\n{\"id\":\"x\",\"v\n" + good("b"), "invalid JSON", []string{"a=1", "!@a.jsonl:3", "b=1"}},
		{"a.jsonl", `{"id":"x","v":oops}` + "\n" + good("b"), "invalid JSON", []string{"!x@a.jsonl:1", "b=1"}},
		{"a.jsonl", `{"v":1}` + "\n" + `{"id":""}` + "\n" + good("b"), "no id", []string{"!@a.jsonl:1", "!@a.jsonl:2", "b=1"}},
		{"a.jsonl", good("a") + "\n[1]\n" + good("b"), "not a JSON object", []string{"a=1", "!@a.jsonl:2", "b=1"}},
		{"a.jsonl", `{"id":"x","v":-Infinity}`, "no NaN or Infinity", []string{"!x@a.jsonl:1"}},
		{"a.jsonl", good("a") + "\njunk", "invalid JSON", []string{"a=1", "!@a.jsonl:2"}},
		{"a.jsonl", "{\"id\":\"x\",\"v\":\"\xe9\"}\n", "UTF-8", []string{"!x@a.jsonl:1"}},
		{"a.jsonl", `{"id":"x","v":` + strings.Repeat("[", 1e5) + strings.Repeat("]", 1e5) + "}\n" + good("b"), "levels deep", []string{"!x@a.jsonl:1", "b=1"}},
		{"a.json", "[\n{\"v\":\"lost quote,\n\"w\":1},\n" + good("b") + "]", "invalid JSON", []string{"!@a.json:2", "b=1"}},
		{"a.json", "[\n{\"v\":\"lost brace\",\n" + good("b") + "]", "invalid JSON", []string{"!@a.json:2", "b=1"}},
		{"a.json", `[{},{},` + good("b") + "]", "no id", []string{"!@a.json:1", "!@a.json (byte 5):1", "b=1"}},
		{"a.jsonl.gz", gzipped(t, lines("a=1")) + "this is not a gzip member", "gzip", []string{"a=1", "!@a.jsonl.gz:2"}},
		{"a.ravendbdump", "PK", "not a RavenDB export", []string{"!@a.ravendbdump:1"}},
	} {
		t.Run(c.cause, func(t *testing.T) {
			t.Parallel()
			f := newFolder(t)
			f.write(c.name, c.text)
			changes := f.run()
			same(t, brief(changes), c.want)
			for _, change := range changes {
				if change.Err != nil && !strings.Contains(change.Err.Error(), c.cause) {
					t.Errorf("cause %q, want %q", change.Err, c.cause)
				}
			}
			f.write(c.name, c.text)
			f.expect()
		})
	}
}

func TestOversizeDocumentIsNotHeld(t *testing.T) {
	huge := `{"v":"` + strings.Repeat("x", 32<<20) + `","@metadata":{"@id":"big"}}`
	for name, text := range map[string]string{
		"a.jsonl": lines("a=1") + huge + "\n" + lines("b=1"),
		"a.json":  "[" + lines("a=1") + "," + huge + ",\n" + lines("b=1") + "]",
	} {
		f := newFolder(t)
		f.req.MaxDocumentBytes = 1 << 20
		f.write(name, text)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		changes := f.run()
		runtime.ReadMemStats(&after)
		same(t, brief(changes), []string{"a=1", "!big@" + name + ":2", "b=1"})
		if used := after.TotalAlloc - before.TotalAlloc; used > 8<<20 || !strings.Contains(changes[1].Err.Error(), "limit is 1048576") {
			t.Errorf("%s: allocated %d bytes for %v", name, used, changes[1].Err)
		}
		f.add(name, "\n"+lines("big=2"))
		f.expect("big=2")
	}
}

func TestHalfWrittenLineWaits(t *testing.T) {
	f, text := newFolder(t), lines("a=1", "b=é")
	f.write("a.jsonl", text[:len(text)-4])
	f.expect("a=1")
	f.expect()
	if warnings := strings.Count(f.log.String(), "file=a.jsonl line=2"); warnings != 2 {
		t.Errorf("each run should warn: %s", &f.log)
	}
	f.log.Reset()
	f.add("a.jsonl", text[len(text)-4:])
	if f.expect("b=é"); f.log.Len() > 0 {
		t.Errorf("still warns: %s", &f.log)
	}
}

func TestFileCutShortIsADeadLetter(t *testing.T) {
	array := "[" + lines("a=1") + "," + lines("b=é") + "]"
	for name, parts := range map[string][2]string{
		"in-an-item.json": {array[:len(array)-7], array[len(array)-7:]},
		"array.jsonl":     {array[:len(array)-7], array[len(array)-7:]},
		"after-item.json": {"[" + lines("a=1"), "," + lines("b=é") + "]"},
		"packed.jsonl.gz": {gzipped(t, lines("a=1")) + gzipped(t, lines("b=é"))[:11], gzipped(t, lines("b=é"))[11:]},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFolder(t)
			f.write(name, parts[0])
			f.expect("a=1", "!@"+name+":2")
			f.expect()
			f.add(name, parts[1])
			f.expect("-@"+name+":2", "b=é")
		})
	}
}

func TestWhichFilesAreRead(t *testing.T) {
	f := newFolder(t)
	for i, name := range []string{"part.jsonl", "Part-2.jsonl", "part-10.json", "sub/_x.ndjson"} {
		f.write(name, lines(fmt.Sprintf("a/1=%d", i)))
	}
	for _, name := range []string{
		".a.jsonl", "~$a.json", "a.jsonl~", "a.jsonl.tmp", "a.txt", ".git/a.json", "lake/T/_delta_log/0.json", "state/state.db", "state/a.json",
	} {
		f.write(name, "junk\n")
	}
	f.expect("a/1=0", "a/1=1", "a/1=2", "a/1=3")

	one := newFolder(t)
	one.write("export.txt", lines("a=1"))
	one.dir = one.path("export.txt")
	one.expect("a=1")
}

func TestLinks(t *testing.T) {
	f, elsewhere := newFolder(t), newFolder(t)
	elsewhere.write("sub/b.jsonl", lines("b=1"))
	elsewhere.write("a.jsonl", lines("a=1"))
	must(t, os.Symlink(elsewhere.path("a.jsonl"), f.path("a.jsonl")))
	must(t, os.Symlink(elsewhere.path("sub"), f.path("sub")))
	must(t, os.Symlink(f.dir, f.path("loop")))
	f.expect("a=1", "b=1")

	must(t, os.Remove(elsewhere.path("a.jsonl")))
	if _, err := file.New(f.dir).Open(t.Context(), f.req); !errors.Is(err, etl.ErrNotFound) {
		t.Errorf("a link that leads nowhere gave %v", err)
	}
}

func TestMissingRootIsAnError(t *testing.T) {
	f := newFolder(t)
	f.write("data/a.jsonl", lines("a=1"))
	f.dir = f.path("data")
	source, feed := file.New(f.dir), f.open()
	defer func() { must(t, feed.Close()) }()
	f.drain(feed)
	must(t, source.Ping(t.Context()))

	must(t, os.Rename(f.dir, f.dir+".gone"))
	_, following := feed.Next(t.Context())
	_, resuming := source.Open(t.Context(), f.req)
	f.req.From = nil
	_, starting := source.Open(t.Context(), f.req)
	for _, err := range []error{following, resuming, starting, source.Ping(t.Context())} {
		if !errors.Is(err, etl.ErrNotFound) {
			t.Errorf("got %v", err)
		}
	}
	if etl.IsPermanent(resuming) || !etl.IsPermanent(starting) || file.New("").Validate() == nil {
		t.Errorf("only a path that never worked is a permanent error: %v, %v", resuming, starting)
	}
}
