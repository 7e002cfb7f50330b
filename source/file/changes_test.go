package file_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/source/file"
)

func TestAppends(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", lines("a=1", "a=2"))
	f.expect("a=1", "a=2")
	f.add("a.jsonl", lines("a=2", "b=1", "-a")+strings.TrimSpace(lines("c=1")))
	f.expect("a=2", "b=1", "-a", "c=1")
	f.add("a.jsonl", "\n"+strings.TrimSpace(lines("d=1")))
	f.expect("d=1")
	f.add("a.jsonl", lines("e=1")+"junk\n")
	f.expect("e=1", "!@a.jsonl:8")
	f.write("0.jsonl", lines("f=1"))
	f.expect("f=1")
}

func TestOnlyTheDifferenceIsDelivered(t *testing.T) {
	docs := numbered(20_000)
	f := newFolder(t)
	f.write("x/a.jsonl", lines(docs...))
	f.expect(docs...)

	must(t, os.Chtimes(f.path("x/a.jsonl"), time.Now(), time.Now()))
	f.expect()
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(f.dir)))
	f.dir = copied
	f.expect()
	must(t, os.Rename(f.path("x"), f.path("y")))
	f.expect()

	// The same size and the same time.
	info, err := os.Stat(f.path("y/a.jsonl"))
	must(t, err)
	docs[7] = "d7=8"
	f.write("y/a.jsonl", lines(docs...))
	must(t, os.Chtimes(f.path("y/a.jsonl"), info.ModTime(), info.ModTime()))
	f.expect("d7=8")

	docs = append(slices.Delete(docs, 3, 4), "new=1")
	slices.Reverse(docs)
	f.req.Memory = 1 << 20
	f.write("y/a.jsonl", strings.ReplaceAll(lines(docs...), "\n", "\r\n"))
	f.expect("-d3", "new=1")

	must(t, os.Remove(f.path("y/a.jsonl")))
	f.write("a.json.gz", gzipped(t, "["+strings.ReplaceAll(lines(docs[1:]...), "\n", ",")+"]"))
	f.expect("-new")
	f.write("a.json.gz", "")
	if gone := f.run(); len(gone) != len(docs)-1 || gone[0].Op != etl.OpDelete || !strings.Contains(f.log.String(), "now empty") {
		t.Errorf("emptying the file gave %d changes", len(gone))
	}
}

func TestTheLastFileWins(t *testing.T) {
	f := newFolder(t)
	f.write("1/x.jsonl", lines("a=1"))
	f.write("2/x.jsonl", lines("a=2"))
	f.expect("a=1", "a=2")
	f.add("1/x.jsonl", lines("a=3", "b=1"))
	f.expect("b=1")
	if !strings.Contains(f.log.String(), "lines=1 file=1/x.jsonl later=2/x.jsonl") {
		t.Errorf("no warning: %s", &f.log)
	}
	if doc := f.lookup("a")[0]; !strings.Contains(string(doc.JSON), `"2"`) {
		t.Errorf("load gave %s", doc.JSON)
	}
	must(t, os.Remove(f.path("2/x.jsonl")))
	f.expect("a=3", "x/a->3")
}

// With an id index at hand, a small change is compared only with the blocks that share its ids.
func TestSmallChangesAmongManyDocuments(t *testing.T) {
	f := newFolder(t)
	f.write("b/x.jsonl", lines(numbered(20_000)...))
	f.run()
	f.lookup("d1")
	f.add("b/x.jsonl", lines("unindexed=1"))
	f.expect("unindexed=1", "x/unindexed->1")
	f.write("a/x.jsonl", lines("d5000=early", "unindexed=early", "new=1"))
	f.write("c/x.jsonl", lines("d9000=late", "-d9001"))
	f.expect("x/d9001->", "new=1", "x/new->1", "d9000=late", "x/d9000->late", "-d9001")
	f.lookup("d1")
	must(t, os.Remove(f.path("a/x.jsonl")))
	must(t, os.Remove(f.path("c/x.jsonl")))
	f.expect("-new", "x/new->", "d9000=9000", "x/d9000->9000", "d9001=9001", "x/d9001->9001")
}

func TestUnreadCollectionsOverrideNothing(t *testing.T) {
	f := newFolder(t, "orders")
	f.write("Orders.jsonl", lines("1=order", "2=order"))
	f.write("Users.jsonl", lines("1=user", "2=user", "3=user"))
	f.expect("1=order", "2=order")
	if docs := f.lookup("Orders/1", "3"); docs[0].Collection != "Orders" || docs[1].Collection != "Users" {
		t.Errorf("load gave %s and %s", docs[0].JSON, docs[1].JSON)
	}
	f.add("Orders.jsonl", lines("2=changed"))
	f.add("Users.jsonl", lines("-1", "2=changed too", "3=loaded"))
	f.expect("Users/1->", "2=changed", "Orders/2->changed", "1->?", "Users/2->changed too", "Users/3->loaded", "3->loaded")
	f.write("deletes.jsonl", lines("-2"))
	must(t, os.Rename(f.path("deletes.jsonl"), f.path("removed.jsonl")))
	f.expect("Orders/2->", "-2", "2->?")
}

func TestFileWithoutIDsIsPassedOverAsItIsStreamed(t *testing.T) {
	f := newFolder(t, "orders")
	f.write("log.jsonl", strings.Repeat(`{"v":1}`+"\n", 5000))
	f.write("orders.jsonl", lines("1=a")+`{"v":2}`+"\n")
	f.expect("1=a", "!@orders.jsonl:2")
}

func TestMissingIDInAFileThatIsNotTransformed(t *testing.T) {
	f := newFolder(t, "Orders")
	f.write("export.jsonl", `{"v":1}`+"\n"+`{"v":2,"@metadata":{"@id":"a","@collection":"Orders"}}`+"\n"+lines("-a"))
	f.write("settings.json", `{"colour": "green"}`)
	f.expect("!@export.jsonl:1", "a=2", "-a")
}

func TestMendedLineClearsItsDeadLetter(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", "junk\nmore junk\n")
	f.expect("!@a.jsonl:1", "!@a.jsonl:2")
	f.write("a.jsonl", lines("a=1")+"more junk\n")
	f.expect("-@a.jsonl:1", "a=1")
}

func TestRevisionsDiffer(t *testing.T) {
	f, seen := newFolder(t), map[string]bool{}
	for _, text := range []string{lines("a=1", "a=1"), lines("a=2"), lines("a=1"), lines("a=2")} {
		f.write("a.jsonl", text)
		for _, c := range f.run() {
			seen[c.Revision] = true
		}
	}
	if len(seen) != 5 {
		t.Errorf("5 versions have the revisions %v", seen)
	}
}

func TestLookupIgnoresCaseLast(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", lines("ab=1", "AB=2", "Éa=3", "gone=4", "-gone"))
	var got []string
	for _, doc := range f.lookup("ab", "AB", "aB", "éA", "gone", "GONE", "") {
		if doc != nil {
			got = append(got, doc.ID)
		}
	}
	same(t, got, []string{"ab", "AB", "AB", "Éa"})
}

func TestLoadedDocumentGoesBeforeTheFeedReachesIt(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", lines(numbered(5000)...))
	f.write("z.jsonl", lines("z=1"))
	feed := f.open()
	batch, err := feed.Next(t.Context())
	must(t, err)
	docs, err := feed.(etl.Lookuper).Lookup(t.Context(), []string{"z"})
	must(t, errors.Join(err, feed.Close()))
	if docs[0] == nil || batch.Position == nil {
		t.Fatalf("document %v, position %v", docs[0], batch.Position)
	}
	f.req.From = batch.Position
	must(t, os.Remove(f.path("z.jsonl")))
	f.expect(append([]string{"-z", "z/z->"}, numbered(5000)[len(batch.Changes):]...)...)
}

func TestRewriteDuringAReadIsNoticed(t *testing.T) {
	f := newFolder(t)
	f.req.Workers = 1
	docs := numbered(40_000)
	f.write("a.jsonl", lines(docs...))
	feed := f.open()
	defer func() { must(t, feed.Close()) }()
	_, err := feed.Next(t.Context())
	must(t, err)
	f.write("a.jsonl", "  "+lines(docs...))
	for err == nil {
		var batch etl.Batch
		if batch, err = feed.Next(t.Context()); batch.CaughtUp || slices.ContainsFunc(batch.Changes, func(c etl.Change) bool { return c.Err != nil }) {
			t.Fatal("the feed read on from a stale offset")
		}
	}
	if etl.IsPermanent(err) || !strings.Contains(err.Error(), "a.jsonl: the file changed") {
		t.Errorf("got %v", err)
	}
}

func TestLookupNeverGivesChangedText(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", lines("a=1", "b=1"))
	feed := f.open()
	defer func() { must(t, feed.Close()) }()
	f.drain(feed)
	f.write("a.jsonl", lines("b=1", "a=1"))
	if docs, err := feed.(etl.Lookuper).Lookup(t.Context(), []string{"a"}); err == nil {
		t.Errorf("got %s", docs[0].JSON)
	}
}

// A followed file that is large and grows is compared in full only now and then.
func TestEditBehindAnAppendIsFound(t *testing.T) {
	f := newFolder(t)
	padding := strings.Repeat(strings.Repeat(" ", 1<<10)+"\n", 33<<10)
	f.write("a.jsonl", lines("a=1")+padding)
	feed := f.open()
	defer func() { must(t, feed.Close()) }()
	f.drain(feed)
	out, err := os.OpenFile(f.path("a.jsonl"), os.O_WRONLY, 0)
	must(t, err)
	_, err = out.WriteString(lines("a=2"))
	must(t, errors.Join(err, out.Close()))
	f.add("a.jsonl", lines("b=1"))
	var got []string
	for len(got) < 2 {
		got = append(got, brief(f.drain(feed))...)
	}
	slices.Sort(got)
	same(t, got, []string{"a=2", "b=1"})
}

func TestLag(t *testing.T) {
	f := newFolder(t)
	text := lines(numbered(50_000)...)
	f.write("a.jsonl", text)
	feed := f.open()
	defer func() { must(t, feed.Close()) }()
	lags := []int64{feed.(etl.Lagger).Lag().Bytes}
	for batch := (etl.Batch{}); !batch.CaughtUp; lags = append(lags, feed.(etl.Lagger).Lag().Bytes) {
		var err error
		batch, err = feed.Next(t.Context())
		must(t, err)
	}
	if slices.Reverse(lags); !slices.IsSorted(lags) || lags[len(lags)-1] != int64(len(text)) || len(slices.Compact(lags)) < 4 || lags[0] != 0 {
		t.Errorf("lags from last to first: %v", lags)
	}
}

func TestStateStaysSmall(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	feed := f.open()
	defer func() { must(t, feed.Close()) }()
	f.drain(feed)
	for i := range 150 {
		f.add("a.jsonl", lines(fmt.Sprintf("a=%d", i)))
		same(t, brief(f.drain(feed)), []string{fmt.Sprintf("a=%d", i)})
	}
	keys := 0
	must(t, f.req.State.Scan(t.Context(), "", "", func(string, []byte) bool { keys++; return true }))
	if keys > 100 {
		t.Errorf("150 appends left %d keys", keys)
	}
	f.expect()
}

func TestRescan(t *testing.T) {
	f := newFolder(t)
	f.write("a.jsonl", lines("a=1", "b=1", "c=1", "a=2", "-b"))
	f.run()
	rescan := func(want ...string) {
		t.Helper()
		r := folder{t: t, dir: f.dir, req: f.req}
		r.req.Rescan, r.req.From, r.req.Until = true, nil, f.req.From
		r.expect(want...)
	}
	f.add("a.jsonl", lines("a=3", "d=1"))
	rescan("c=1", "a=2")
	f.write("a.jsonl", lines("e=1", "c=1"))
	rescan("e=1", "c=1")
	f.expect("-a", "e=1")
}

func TestUnknownPosition(t *testing.T) {
	f, other := newFolder(t), newFolder(t)
	other.run()
	for _, f.req.From = range []etl.Position{etl.Position("0/16B3748"), other.req.From} {
		if _, err := file.New(f.dir).Open(t.Context(), f.req); !errors.Is(err, etl.ErrHistoryLost) {
			t.Errorf("got %v", err)
		}
	}
}
