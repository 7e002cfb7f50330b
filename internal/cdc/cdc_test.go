package cdc_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/cdc"
)

func TestConformance(t *testing.T) {
	etltest.TestSource(t, func(*testing.T) etltest.SourceHarness {
		db := newDatabase()
		id := func(key int) string { return fmt.Sprint("items/", key) }
		return etltest.SourceHarness{
			Source: db, Collection: "items", BadID: "view/1",
			Put: func(key int, value string) string {
				db.set(id(key), value)
				return id(key)
			},
			Delete: func(key int) { db.set(id(key), "") },
		}
	})
}

// task plays a task that reads the collection "orders".
type task struct {
	*testing.T
	db   *database
	req  etl.Request
	feed etl.Feed

	// values is the result of all changes so far, and log has a line for each.
	values map[string]string
	// unlisted holds the ids that have not been put since their collection's mark.
	unlisted map[string]bool
	log      []string
}

func newTask(t *testing.T) *task {
	k := &task{T: t, db: newDatabase(), values: map[string]string{}, unlisted: map[string]bool{}}
	k.req.State, k.req.Collections = etltest.NewStore(), []string{"orders"}
	return k
}

func (k *task) must(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *task) equal(got, want any) {
	k.Helper()
	if !reflect.DeepEqual(got, want) {
		k.Fatalf("got  %v\nwant %v", got, want)
	}
}

// open closes the feed, if there is one, and opens another at the last position.
func (k *task) open() {
	k.Helper()
	if k.feed != nil {
		k.must(k.feed.Close())
	}
	var err error
	k.feed, err = k.db.Open(k.Context(), k.req)
	k.must(err)
}

func valueOf(doc *etl.Document) string {
	var body struct{ Value string }
	if doc == nil {
		return ""
	}
	if err := json.Unmarshal(doc.JSON, &body); err != nil {
		return unreadable
	}
	return body.Value
}

func (k *task) next() etl.Batch {
	k.Helper()
	batch, err := k.feed.Next(k.Context())
	k.must(err)
	for _, c := range batch.Changes {
		inCollection := func(id string) bool { return strings.HasPrefix(id, c.Collection+"/") }
		switch c.Op {
		case etl.OpPut:
			k.log = append(k.log, "put "+c.ID)
			k.values[c.ID] = valueOf(&c.Document)
			delete(k.unlisted, c.ID)
		case etl.OpDelete:
			k.log = append(k.log, "delete "+c.ID)
			delete(k.values, c.ID)
		case etl.OpMark:
			k.log = append(k.log, "mark "+c.Collection)
			for id := range k.values {
				k.unlisted[id] = k.unlisted[id] || inCollection(id)
			}
		case etl.OpSweep:
			k.log = append(k.log, "sweep "+c.Collection)
			maps.DeleteFunc(k.values, func(id, _ string) bool { return inCollection(id) && k.unlisted[id] })
		}
	}
	if batch.Position != nil {
		if bytes.Compare(batch.Position, k.req.From) <= 0 {
			k.Fatalf("the position %s does not sort after %s", batch.Position, k.req.From)
		}
		k.req.From = batch.Position
	}
	return batch
}

func (k *task) behind() bool {
	head, _ := k.db.Head(k.Context())
	return bytes.Compare(k.req.From, head) < 0
}

// follow reads everything that has been written, and returns the log of that.
func (k *task) follow() string {
	k.Helper()
	before := len(k.log)
	for k.behind() {
		k.next()
	}
	return strings.Join(k.log[before:], ", ")
}

func (k *task) tryLookup(ids ...string) ([]*etl.Document, error) {
	return k.feed.(etl.Lookuper).Lookup(k.Context(), ids)
}

// lookup returns the value of each document, and "" where there is none.
func (k *task) lookup(ids ...string) (values []string) {
	k.Helper()
	docs, err := k.tryLookup(ids...)
	k.must(err)
	for _, doc := range docs {
		values = append(values, valueOf(doc))
	}
	return values
}

func TestReplacedCollectionIsMarkedOnceAcrossRestarts(t *testing.T) {
	k := newTask(t)
	k.db.set("orders/old", "a")
	k.open()
	k.follow()
	rows, want := map[string]string{}, "mark orders"
	for i := range 9 {
		rows[fmt.Sprint("orders/", i)] = "b"
		want += fmt.Sprint(", put orders/", i)
	}
	k.db.replace("orders", rows)
	k.log = nil
	for k.behind() {
		if k.next().Position != nil {
			k.open()
		}
	}
	k.equal(strings.Join(k.log, ", "), want+", sweep orders")
	k.equal(k.values, rows)
}

func TestOnlyTheSnapshotIsSharded(t *testing.T) {
	k := newTask(t)
	k.req.Shard = etl.Shard{Index: 1, Count: 2}
	rows, owned := map[string]string{}, map[string]string{}
	for i := range 20 {
		id := fmt.Sprint("orders/", i)
		rows[id] = "a"
		if k.req.Shard.Owns(id) {
			owned[id] = "a"
		}
	}
	k.db.replace("orders", rows)
	k.open()
	k.follow()
	k.equal(k.values, owned)
	k.db.replace("orders", rows)
	k.follow()
	k.equal(k.values, rows)
}

func TestPositionsOfOtherFormats(t *testing.T) {
	k := newTask(t)
	k.db.set("orders/1", "a")
	k.db.set("orders/2", "b")
	for _, foreign := range []string{"x", "\x01" + strings.Repeat("\x00", 40), strings.Repeat("0", 32) + `{"Kind":"other","Log":1}`} {
		k.req.From = etl.Position(foreign)
		_, err := k.db.Open(k.Context(), k.req)
		k.equal(errors.Is(err, etl.ErrHistoryLost), true)
	}

	k.db.options.Upgrade = func(_ context.Context, old etl.Position) (cdc.Position[cdc.Offset, string], error) {
		return cdc.Position[cdc.Offset, string]{Log: cdc.Offset(old[0])}, nil
	}
	k.req.From = etl.Position{1}
	k.open()
	k.must(k.feed.Ack(k.Context(), k.req.From))
	k.equal(k.follow(), "put orders/2")
	k.db.options.Upgrade = nil
	k.db.set("orders/3", "c")
	k.open()
	k.equal(k.follow(), "put orders/3")
}

func TestErrorsAreExplained(t *testing.T) {
	k := newTask(t)
	k.db.options.Explain = func(err error) error { return fmt.Errorf("fake: %w", err) }
	k.open()
	_, err := k.tryLookup("view/1")
	k.equal(err.Error(), "fake: "+etl.ErrBadLookup.Error())
	k.req.From = etl.Position("x")
	_, err = k.db.Open(k.Context(), k.req)
	k.equal(err.Error(), "fake: "+cdc.ErrForeignPosition.Error())
}

func TestLoadedCollectionsLastUntilAReset(t *testing.T) {
	k := newTask(t)
	k.db.set("products/1", "tea")
	k.open()
	k.follow()
	k.equal(k.lookup("Products/1"), []string{"tea"})
	k.open()
	k.db.set("products/1", "chai")
	k.equal(k.follow(), "put products/1")

	k.req.From = nil
	k.open()
	k.follow()
	k.open()
	k.db.set("products/1", "jam")
	k.equal(k.follow(), "")
}

func TestLookupsAgreeWithAndWithoutTheCache(t *testing.T) {
	for _, cacheBytes := range []int64{0, 300, 1 << 20} {
		k := newTask(t)
		k.db.options.CacheBytes = cacheBytes
		for id, value := range map[string]string{"p/1": "plain", `p/"1"`: "quoted", `p/"2"`: "only quoted", "p/bad": unreadable} {
			k.db.set(id, value)
		}
		k.open()
		k.follow()
		k.equal(k.lookup("p/1", "P/2", "p/3", "absent/1", "no id", "p/1"), []string{"plain", "only quoted", "", "", "", "plain"})
		for _, id := range []string{"p/bad", "view/1"} {
			_, err := k.tryLookup("p/1", id)
			k.equal(errors.Is(err, etl.ErrBadLookup), true)
		}

		k.db.set("p/bad", "mended")
		k.db.set("p/1", "")
		k.db.set(`p/"2"`, unreadable)
		k.follow()
		k.equal(k.lookup("p/bad", "p/1"), []string{"mended", "quoted"})
		_, err := k.tryLookup("p/2")
		k.equal(errors.Is(err, etl.ErrBadLookup), true)
	}
}

func TestWhenTheServerIsAsked(t *testing.T) {
	k := newTask(t)
	k.db.options.CacheBytes = 1000
	k.db.set("p/1", "a")
	k.open()
	k.follow()
	k.lookup("p/1")
	// A copy that stays small is kept however often it changes.
	for i := range 100 {
		k.db.set(fmt.Sprint("p/", i), "")
		k.db.set(fmt.Sprint("p/", i+1), "b")
	}
	k.follow()
	k.equal(k.lookup("p/1", "p/100"), []string{"", "b"})
	k.equal(k.db.fetches, 0)

	for i := range 100 {
		k.db.set(fmt.Sprint("p/", i), "c")
	}
	k.follow()
	k.equal(k.lookup("p/1"), []string{"c"})
	k.equal(k.db.fetches, 1)

	// The memory is free again, and a replaced collection gets another try.
	k.db.replace("p", map[string]string{"p/1": "d"})
	k.follow()
	k.equal(k.lookup("p/1"), []string{"d"})
	k.equal(k.db.fetches, 1)
}

func TestConfirmMissing(t *testing.T) {
	k := newTask(t)
	k.db.options.ConfirmMissing = true
	k.db.set("p/1", "a")
	k.open()
	k.lookup("p/1")
	k.equal(k.db.fetches, 0)
	k.db.set("p/2", "not in the feed yet")
	k.equal(k.lookup("p/2"), []string{"not in the feed yet"})
}

func TestRescanHasNoCache(t *testing.T) {
	k := newTask(t)
	k.req.Rescan, k.req.State = true, nil
	k.db.set("p/1", "a")
	k.open()
	k.lookup("p/1")
	k.db.set("p/1", "b")
	k.equal(k.lookup("p/1"), []string{"b"})
}

func TestChangesWhileACollectionIsBeingCopied(t *testing.T) {
	k := newTask(t)
	for i := range 4 {
		k.db.set(fmt.Sprint("p/", i), "old")
	}
	k.open()
	k.follow()
	visits := 0
	k.db.whileCopying = func() {
		visits++
		if visits == 2 { // p/0 has been copied, and the others only read
			k.db.set("p/0", "")
			k.db.set("p/2", "")
			k.db.set("p/3", "new")
			k.follow()
		}
	}
	docs, err := k.tryLookup("p/0", "p/2")
	k.must(err)
	k.equal(docs, []*etl.Document{nil, nil})
	k.equal(k.lookup("p/1", "p/3"), []string{"old", "new"})
	k.equal(k.db.fetches, 0)
}

// Whatever is written, also while a collection is being copied, and wherever the
// feed is cut short, a feed that has caught up agrees with the database, and so do its lookups.
func TestModel(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{task: newTask(t), random: rand.New(rand.NewPCG(seed, 1))}
			m.run()
		})
	}
}

type model struct {
	*task
	random *rand.Rand
	writes int
	// These are the task's maps as of its last position.
	savedValues   map[string]string
	savedUnlisted map[string]bool
}

const modelKeys = 12

func (m *model) run() {
	m.db.options.CacheBytes = []int64{0, 1500, 1 << 20, 1 << 20}[m.random.IntN(4)]
	m.db.options.ConfirmMissing = m.random.IntN(4) == 0
	m.db.whileCopying = func() {
		for m.random.IntN(2) == 0 {
			m.write()
			m.read()
		}
	}
	m.savedValues, m.savedUnlisted = map[string]string{}, map[string]bool{}
	for range 30 {
		m.write()
	}
	m.open()
	for range 150 {
		switch n := m.random.IntN(20); {
		case n < 8:
			m.write()
		case n < 14:
			m.read()
		case n < 17:
			m.lookup(m.id(m.collection()))
		case n < 19:
			m.values, m.unlisted = maps.Clone(m.savedValues), maps.Clone(m.savedUnlisted)
			m.open()
		default:
			m.check()
		}
	}
	m.check()
}

func (m *model) collection() string { return []string{"orders", "products"}[m.random.IntN(2)] }

func (m *model) id(collection string) string {
	return fmt.Sprint(collection, "/", m.random.IntN(modelKeys))
}

func (m *model) write() {
	m.writes++
	collection, value := m.collection(), fmt.Sprint("write ", m.writes)
	switch n := m.random.IntN(30); {
	case n == 0:
		rows := map[string]string{}
		for range m.random.IntN(modelKeys) {
			rows[m.id(collection)] = value
		}
		m.db.replace(collection, rows)
	case n < 10:
		m.db.set(m.id(collection), "")
	default:
		m.db.set(m.id(collection), value)
	}
}

// read takes one batch, if there is one, and commits it if it can.
func (m *model) read() {
	if m.behind() && m.next().Position != nil {
		m.savedValues, m.savedUnlisted = maps.Clone(m.values), maps.Clone(m.unlisted)
		m.must(m.feed.Ack(m.Context(), m.req.From))
	}
}

func (m *model) check() {
	whileCopying := m.db.whileCopying
	m.db.whileCopying = nil
	defer func() { m.db.whileCopying = whileCopying }()
	for m.behind() {
		m.read()
	}
	for key := range modelKeys {
		order := fmt.Sprint("orders/", key)
		m.equal(m.values[order], m.db.value(order))
		for _, id := range []string{order, fmt.Sprint("products/", key)} {
			docs, err := m.tryLookup(id)
			m.must(err)
			var want *etl.Document
			if row, ok := m.db.rows[id]; ok {
				want = &row.change().Document
			}
			if docs[0] != nil {
				docs[0].Modified = time.Time{}
			}
			m.equal(docs[0], want)
		}
	}
}
