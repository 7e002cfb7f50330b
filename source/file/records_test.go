package file_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/source/file/internal/record"
)

// outcomes writes a put as its id and its body, and a dead letter as its line and its cause. An id from the content is a star.
func outcomes(changes []etl.Change) (out []string) {
	for _, c := range changes {
		id := c.ID
		if len(id) > record.ContentHashDigits && id[record.ContentHashDigits] == '-' {
			id = "*"
		}
		if c.Err != nil {
			out = append(out, fmt.Sprintf("!%d %v", c.Line, c.Err))
		} else {
			out = append(out, id+" "+string(c.JSON))
		}
	}
	return out
}

// fileCase is a file, and what comes of it. For a dead letter, want has its line and a part of its cause.
type fileCase struct {
	name, text string
	cfg        file.Config
	want       []string
	warning    string
}

func checkFiles(t *testing.T, cases []fileCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := newFolder(t)
			f.cfg = c.cfg
			f.write(c.name, c.text)
			changes := f.run()
			got := outcomes(changes)
			for i := range min(len(got), len(c.want)) {
				line, cause, _ := strings.Cut(c.want[i], " ")
				if line[0] == '!' && strings.HasPrefix(got[i], line+" ") && strings.Contains(got[i], cause) {
					got[i] = c.want[i]
				}
			}
			same(t, got, c.want)
			if log := f.log.String(); !strings.Contains(log, c.warning) || c.warning == "" && log != "" {
				t.Errorf("the log has %q, want %q", log, c.warning)
			}
			f.expect()
			if n := len(changes) - 1; n >= 0 && changes[n].Err == nil {
				if doc := f.lookup(changes[n].ID)[0]; doc == nil || !bytes.Equal(doc.JSON, changes[n].JSON) || (doc.Schema == nil) != (changes[n].Schema == nil) {
					t.Errorf("the lookup of %s gave %+v", got[n], doc)
				}
			}
		})
	}
}

func idField(names ...string) file.Config { return file.Config{IDField: names} }

func TestKeys(t *testing.T) {
	checkFiles(t, []fileCase{
		{name: "upper.jsonl", text: `{"ID":7}{"_Id":8}`, want: []string{`7 {"ID":7}`, `8 {"_Id":8}`}},
		{name: "exact-first.jsonl", text: `{"ID":1,"_id":2}`, want: []string{`2 {"ID":1,"_id":2}`}},
		{name: "compound.jsonl", text: `{"_id":{"a":1,"b":{"$numberInt":"2"}}}`, want: []string{`{"a":1,"b":2} {"_id":{"a":1,"b":2}}`}},
		{name: "named.jsonl", text: `{"id":1,"Order_ID":7}` + "\n" + `{"id":2}`, cfg: idField("order_id"), want: []string{`7 {"id":1,"Order_ID":7}`, "!2 it needs order_id"}},
		{name: "path.jsonl", text: `{"p":{"code":"x"}}`, cfg: idField("p.code"), want: []string{`x {"p":{"code":"x"}}`}},
		{name: "own.jsonl", text: `{"a":1,"b":2}`, cfg: idField("a", "OWN=b", "other=c"), want: []string{`2 {"a":1,"b":2}`}},
		{name: "misspelt.jsonl", text: `{"a":1}`, cfg: idField("b"), want: []string{"!1 --id-field"}},
		{name: "other-key.jsonl", text: `{"id":1}`, cfg: idField("b"), want: []string{`1 {"id":1}`}, warning: "it has no b"},
		{
			name: "several.jsonl", text: `{"a":"x|","b":"y"}{"a":"x","b":"|y"}{"a":"x","b":""}{"a":"x","b":null}{"a":"1/2","b":true}`, cfg: idField("a", "b"),
			want: []string{`x%7C|y {"a":"x|","b":"y"}`, `x|%7Cy {"a":"x","b":"|y"}`, `x| {"a":"x","b":""}`, `x|% {"a":"x","b":null}`, `1%2F2|true {"a":"1/2","b":true}`},
		},
		{name: "log.jsonl", text: "{\"a\":1}\njunk\n{\"a\":1}\n", want: []string{`* {"a":1}`, "!2 invalid JSON", `* {"a":1}`}},
		{name: "no-id.jsonl", text: `{"id":1}{"id":1}`, cfg: file.Config{NoID: true}, want: []string{`* {"id":1}`, `* {"id":1}`}},
		{name: "repeated.json", text: `[{"id":1},{"id":1,"a":2}]`, want: []string{`1 {"id":1}`, `1 {"id":1,"a":2}`}, warning: "--id-field"},
	})
}

func TestExtendedJSON(t *testing.T) {
	const (
		id    = `"_id":{"$oid":"65a1f0c2e4b0a1b2c3d4e5f6"},`
		plain = `65a1f0c2e4b0a1b2c3d4e5f6 {"_id":"65a1f0c2e4b0a1b2c3d4e5f6","at":"2024-03-01T10:00:00.000Z","qty":2,"price":4.50}`
	)
	canonical := `{` + id + `"at":{"$date":{"$numberLong":"1709287200000"}},"qty":{"$numberInt":"2"},"price":{"$numberDecimal":"4.50"}}`
	checkFiles(t, []fileCase{
		{name: "canonical.json", text: canonical, want: []string{plain}},
		{name: "relaxed.json", text: `[{` + id + `"at":{"$date":"2024-03-01T10:00:00Z"}, "qty":2,"price":{"$numberDecimal":"4.50"}}]`, want: []string{plain}},
		{name: "number.jsonl", text: `{"_id":{"$numberLong":"5"}}`, want: []string{`5 {"_id":5}`}},
		{name: "plain.jsonl", text: `{"id": 1, "$type": "a", "price": 1.10, "in": "$date"}`, want: []string{`1 {"id": 1, "$type": "a", "price": 1.10, "in": "$date"}`}},
	})
	s := newTable(t, "output([this.qty * this.price, new Date(this.at).getUTCFullYear(), load('users/' + this._id)?.n].join())", "orders")
	s.write("orders.json", canonical)
	s.write("users.json", `{`+id+`"n":{"$numberLong":"7"}}`)
	s.has("65a1f0c2e4b0a1b2c3d4e5f6=9,2024,7")
	s.write("users.json", `{`+id+`"n":{"$numberLong":"8"}}`)
	s.has("65a1f0c2e4b0a1b2c3d4e5f6=9,2024,8")
}

func TestTheMongoDBClientIsNotLinked(t *testing.T) {
	if deps := string(testenv.Run(t, exec.Command("go", "list", "-deps", "."))); strings.Contains(deps, "mongo-driver/v2/mongo") || !strings.Contains(deps, "/bson\n") {
		t.Errorf("the package depends on\n%s", deps)
	}
}

func TestWrappers(t *testing.T) {
	const (
		two     = `[{"id":1},{"id":2}]`
		feature = `{"type":"Feature","properties":{"code":"a"},"geometry":null}`
	)
	both, data := []string{`1 {"id":1}`, `2 {"id":2}`}, file.Config{Records: "data"}
	checkFiles(t, []fileCase{
		{name: "named.json", text: `{"id":"x","meta":{"data":[3]},"data":` + two + `,"next":null}`, cfg: data, want: both},
		{name: "deep.json", text: `{"a":{"b":` + two + `}}`, cfg: file.Config{Records: "a.b"}, want: both},
		{name: "pages.jsonl", text: `{"data":[{"id":1}]}` + "\n" + `{"data":[]}` + "\n" + `{"data":[{"id":2}]}`, cfg: data, want: both},
		{name: "unwrapped.json", text: two, cfg: data, want: both},
		{name: "cut.json", text: `{"data":[{"id":1},{"id`, cfg: data, want: []string{both[0], "!1 ends too soon"}},
		{name: "unnamed.json", text: `{"result":{"list":` + two + "}}\n", want: []string{`!1 (--records) to "result.list"`}},
		{name: "misnamed.json", text: `{"rows":` + two + `}`, cfg: data, want: []string{`!1 (--records) to "rows"`}},
		{name: "with-id.json", text: `{"id":"x","data":` + two + `}`, want: []string{"!1 --records"}},
		{name: "order.json", text: `{"id":"x","lines":` + two + `}`, want: []string{`x {"id":"x","lines":` + two + `}`}, warning: "--records"},
		{name: "whole.json", text: `{"data":` + two + `}`, cfg: file.Config{Records: "."}, want: []string{`* {"data":` + two + `}`}},
		{name: "map.geojson", text: `{"id":"x","features":[` + feature + `,` + feature + `],"type":"FeatureCollection"}`, want: []string{"* " + feature, "* " + feature}},
		{name: "map.json", text: `{"type":"FeatureCollection","features":[` + feature + `]}`, cfg: idField("properties.code"), want: []string{"a " + feature}},
		{name: "indented.jsonl", text: "{\n\"id\":1}\n", want: []string{"1 {\n\"id\":1}"}},
	})
}

func TestWrapperMayBeLargerThanADocument(t *testing.T) {
	docs := numbered(20_000)
	f := newFolder(t)
	f.req.MaxDocumentBytes = 1 << 10
	f.write("a.json", `{"data":[`+strings.ReplaceAll(lines(docs...), "\n", ",")+`]}`)
	if got := outcomes(f.run()); len(got) != 1 || !strings.Contains(got[0], "--records") {
		t.Errorf("without Records: %.200q", got)
	}
	f.cfg.Records = "data"
	f.expect(append([]string{"-@a.json:1"}, docs...)...)
}

func TestMessagesNameTheCause(t *testing.T) {
	const good = `1 {"id":1}`
	checkFiles(t, []fileCase{
		{name: "comment.jsonl", text: "// exported today\n{\"id\":1}\n", want: []string{"!1 no comments", good}},
		{name: "comment.json", text: "[\n{\"id\":2,\n/* note */ \"a\":1},{\"id\":1}]", want: []string{"!2 byte 12 of the file, on line 3: JSON has no comments", good}},
		{name: "fence.json", text: "```json\n[{\"id\":1}]\n```\n", want: []string{"!1 Markdown code fence", good, "!3 Markdown code fence"}},
		{name: "comma.jsonl", text: "{\"id\":2,}\n{\"id\":3},\n{\"id\":1}", want: []string{"!1 trailing comma", "!2 trailing comma", good}},
		{name: "python.jsonl", text: "{'id': 1}\n", want: []string{"!1 double quotes"}},
		{name: "shell.jsonl", text: "{\"_id\": ObjectId(\"1\")}\n", want: []string{"!1 mongoexport"}},
		{name: "table.jsonl", text: "id,name\n", want: []string{"!1 must end in .csv"}},
	})
}

func TestOlderRavenDBExports(t *testing.T) {
	const (
		order    = `{"@metadata":{"Raven-Entity-Name":"Orders","@id":"orders/1","Last-Modified":"2015-01-02T03:04:05.0000000Z"}}`
		revision = `{"@metadata":{"Raven-Entity-Name":"Orders","@id":"orders/1/revisions/1","Raven-Document-Revision-Status":"Historical"}}`
		hilo     = `{"Max":32,"@metadata":{"@id":"Raven/Hilo/orders"}}`
	)
	f := newFolder(t)
	f.write("old.ravendump", gzipped(t, `{"Indexes":[],"Docs":[`+hilo+","+order+","+revision+`],"Attachments":[],"DocsDeletions":[]}`))
	changes := f.run()
	same(t, outcomes(changes), []string{"orders/1 " + order})
	for _, doc := range []*etl.Document{&changes[0].Document, f.lookup("orders/1")[0]} {
		if doc.Collection != "Orders" || doc.Modified.Year() != 2015 {
			t.Errorf("the document is of %s and from %v", doc.Collection, doc.Modified)
		}
	}
	const metadata = `"@metadata":{"@id":"a/1"}}`
	checkFiles(t, []fileCase{
		{name: "control.ravendbdump", text: `{"Docs":[{"v":"\"` + "\x19" + `",` + metadata + `]}`, want: []string{`a/1 {"v":"\"\u0019",` + metadata}},
		{name: "broken.ravendbdump", text: `{"Docs":[{"v":oops,` + metadata + `]}`, want: []string{"!1 byte 15 of the file"}},
		{name: "revisions.ravendbdump", text: `{"Docs":[],"Tombstones":[` + tombstone("Revision", "a/1", "A") + `]}`},
	})
}

func TestBackupsReadAsTheDatabaseAtTheLast(t *testing.T) {
	backup := func(tombstones string, ids ...string) string {
		for i, id := range ids {
			ids[i] = dumpDoc(id, "1")
		}
		return gzipped(t, `{"Docs":[`+strings.Join(ids, ",")+`],"Tombstones":[`+tombstones+`]}`)
	}
	f := newFolder(t)
	f.write("2024-01-01.ravendb-shop-A-backup/1.ravendb-full-backup", backup("", "o/1", "o/2"))
	f.write("2024-01-01.ravendb-shop-A-backup/2.ravendb-incremental-backup", backup(tombstone("Document", "o/1", "Orders"), "o/3"))
	f.write("2024-01-01.ravendb-other-A-backup/1.ravendb-full-backup", backup("", "x/1"))
	f.expect("x/1=1", "o/2=1", "o/3=1")
	f.write("2024-01-02.ravendb-shop-B-backup/3.ravendb-full-backup", backup("", "o/3", "o/4"))
	f.expect("-o/2", "o/4=1")
}

func TestFilesThatArePassedOverAreMentioned(t *testing.T) {
	f := newFolder(t)
	f.write("a/ev.jsonl", lines("a=1"))
	f.write("b/ev.jsonl.zst", zstded(t, lines("b=1")))
	data := map[string]string{"a.xlsx": "", "a.jsonl.bz2": "", "a.jsonl.1": "", "a.ravendb-snapshot": "", "app.log": lines("c=1"), "table.txt": "a;b\n1;2\n3;4\n"}
	other := map[string]string{"README.txt": "Read me, please.\n\nThanks.\n", "run.js": "", "a.jsonl.tmp": "", "lake/T/1.parquet": "", "lake/T/metadata/v1.metadata.json": "{}"}
	for _, files := range []map[string]string{data, other} {
		for name, text := range files {
			f.write(name, text)
		}
	}
	f.expect("a=1", "b=1")
	for name := range data {
		if !strings.Contains(f.log.String(), "file="+name+"\n") {
			t.Errorf("%s is not mentioned in %s", name, &f.log)
		}
	}
	if strings.Count(f.log.String(), "\n") != len(data) {
		t.Errorf("the log has %s", &f.log)
	}
}

func ids(changes []etl.Change) (out []string) {
	for _, c := range changes {
		out = append(out, c.ID)
	}
	return out
}

func TestKeylessLogIsAppendedTo(t *testing.T) {
	const a, b = `{"v":"a","n":1}` + "\n", `{"v":"b"}` + "\n"
	f := newFolder(t)
	f.write("log.jsonl", a+b+a)
	first := ids(f.run())
	f.add("log.jsonl", a)
	more := ids(f.run())
	content, _, _ := strings.Cut(first[0], "-")
	same(t, []string{first[0], first[2], more[0]}, []string{content + "-1", content + "-2", content + "-3"})

	// Only the content counts, and neither the place nor the spelling.
	f.write("log.jsonl", b+`{"n": 1, "v": "a"}`+"\n"+a)
	f.expect("-"+more[0], first[0]+"=a")
	f.write("2025/log.jsonl", b)
	if other := ids(f.run()); len(other) != 1 || other[0] == first[1] {
		t.Errorf("an equal line in another file gave %q", other)
	}
}

func TestOccurrencesAreCountedAcrossSpans(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("log.jsonl", strings.Repeat("{}\n", record.Span-1))
	feed := f.open()
	count := len(f.drain(feed))
	must(t, feed.Close())
	var got []string
	for range 2 {
		f.add("log.jsonl", "{}\n{}\n")
		for _, id := range ids(f.run()) {
			got = append(got, id[record.ContentHashDigits+1:])
		}
	}
	same(t, got, []string{fmt.Sprint(count + 1), fmt.Sprint(count + 2), fmt.Sprint(count + 3), fmt.Sprint(count + 4)})
}

func TestReplacedRecordsAreCounted(t *testing.T) {
	f, counts := newFolder(t), map[string]int64{}
	f.req.Count = func(name string, n int64) { counts[name] += n }
	f.req.Memory = 1 << 10 // The hashes go to a file.
	f.write("a.jsonl", lines(slices.Concat(numbered(30_000), []string{"d1=x", "d1=y", "-d2"})...))
	f.write("b.jsonl", lines("d1=b"))
	f.run()
	f.add("a.jsonl", lines("d1=an update"))
	f.run()
	if counts["replaced records"] != 2 {
		t.Errorf("the counts are %v", counts)
	}
}

func TestChangedSettingsGiveTheDocumentsNewIDs(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", lines("1=x"))
	f.write("b.jsonl", lines("2=y"))
	f.expect("1=x", "2=y")
	f.cfg = idField("a=v")
	f.expect("-1", "x=x")
	f.expect()
}

func TestExcludedColumnsAppearNowhere(t *testing.T) {
	f := newFolder(t)
	f.req.Exclude = etl.Exclusions{"audit", "users.id", "log.pin", "pay.salary", "log.pni"}
	f.write("audit.jsonl", lines("secret1=1"))
	f.write("users.jsonl", lines("secret2=1")+`{"id":"secret3",oops}`+"\n")
	f.write("pay.csv", "id;salary\n1;7.654\n")
	f.write("log.jsonl", `{"v":1,"pin":"secret4"}`)
	changes := f.run()
	if got := outcomes(changes); len(got) != 4 || got[1] != `1 {"id":1}` {
		t.Errorf("got %q", got)
	}
	if log := f.log.String(); strings.Count(log, "exclude=") != 1 || !strings.Contains(log, "exclude=log.pni") {
		t.Errorf("the log has %s", log)
	}
	f.lookup("1")
	all := f.log.String() + fmt.Sprint(ids(changes), changes[3].Err)
	must(t, f.req.State.Scan(t.Context(), "", "", func(key string, value []byte) bool {
		all += key + string(value)
		return true
	}))
	if strings.Contains(all, "secret") || strings.Contains(all, "7.654") {
		t.Errorf("found in %q", all)
	}
	f.write("log.jsonl", `{"v":1,"pin":"other"}`)
	same(t, ids(f.run()), []string{changes[0].ID, "log/" + changes[0].ID}) // The second is its other name for lookups.

	f.cfg = idField("pay=salary")
	if _, err := file.NewWith(f.dir, f.cfg).Open(t.Context(), f.req); !etl.IsPermanent(err) {
		t.Errorf("an excluded key gave %v", err)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for field, cfg := range map[string]file.Config{
		"NoID": {NoID: true, IDField: []string{"a"}}, "IDField": idField("a="), "Records": {Records: ".data"},
		"Separator": {CSV: file.CSV{Separator: "ab"}}, "Decimal": {CSV: file.CSV{Decimal: ";"}},
		"HeaderLine": {CSV: file.CSV{HeaderLine: -1}}, "Encoding": {CSV: file.CSV{Encoding: "ansi?"}},
	} {
		if err := file.NewWith(os.TempDir(), cfg).Validate(); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%+v gave %v", cfg, err)
		}
	}
}
