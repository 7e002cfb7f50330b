package mongo

import (
	"context"
	"slices"
	"strings"
	"sync"
)

// lookups reads ahead in the collections that load() keeps asking about. The
// task caches each answer, but would pay a round trip for the first of each id.
type lookups struct {
	mu      sync.Mutex
	room    int               // bytes that pages may still take
	shelves map[string]*shelf // by name, as asked for and as it really is
}

// shelf is the pages that were read of one collection, less the documents that changed since.
type shelf struct {
	name    string
	pager   pager
	docs    map[string][]byte // by key as text; nil for a document that has changed
	size    int
	queries int
	reading bool
	whole   bool // every page was read
}

// A page costs about as much as a few single queries.
const (
	queriesPerPage = 4
	shelfPageBytes = 256 << 10
	shelfOverhead  = 96 // for an entry of docs
)

// shelf returns that of the collection with this name, or else one that differs in case. It is nil if there is neither.
func (l *lookups) shelf(ctx context.Context, f *feed, name string) (*shelf, error) {
	l.mu.Lock()
	defer l.mu.Unlock() // held over the query, so that no drop or rename slips between
	if s := l.shelves[name]; s != nil {
		return s, nil
	}
	all, err := readCatalog(ctx, f.db)
	i := slices.IndexFunc(all, func(c collection) bool { return c.Name == name })
	if i < 0 {
		i = slices.IndexFunc(all, func(c collection) bool { return strings.EqualFold(c.Name, name) })
	}
	if i < 0 {
		return nil, err
	}
	if err := all[i].check(); err != nil {
		return nil, err
	}
	s := l.shelves[all[i].Name]
	if s == nil {
		s = &shelf{name: all[i].Name, pager: pager{db: f.db, collection: all[i].Name, pageBytes: shelfPageBytes, most: f.batchSize}}
	}
	if l.shelves == nil {
		l.shelves = map[string]*shelf{}
	}
	l.shelves[strings.Clone(name)], l.shelves[s.name] = s, s
	return s, nil
}

// get returns the document with the first of these keys that there is, if the shelf
// can tell. That there is none is for the server to say: it may be ahead of the feed.
func (l *lookups) get(s *shelf, names [2]string) (doc []byte, name string, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		if doc, ok := s.docs[name]; ok || !s.whole {
			return doc, name, doc != nil
		}
	}
	return nil, "", false
}

// readAhead counts a query, and reads the next page after every few.
func (l *lookups) readAhead(ctx context.Context, f *feed, s *shelf) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.queries++; s.queries < queriesPerPage || s.reading || s.whole || l.room <= 0 || l.shelves[s.name] != s {
		return nil
	}
	if s.docs == nil {
		s.docs = map[string][]byte{} // from here on, forget notes changes
	}
	s.queries, s.reading, s.pager.at = 0, true, clusterTime(f.newest.Load())
	l.mu.Unlock()
	docs, err := s.pager.next(ctx)
	l.mu.Lock()
	if s.reading = false; err != nil || l.shelves[s.name] != s {
		return err
	}
	s.whole = len(docs) == 0
	for _, doc := range docs {
		name := string(appendKey(nil, field(doc, "_id")))
		if _, changed := s.docs[name]; !changed {
			l.keep(s, name, doc)
		}
	}
	return nil
}

func (l *lookups) keep(s *shelf, name string, doc []byte) {
	size := len(name) + len(doc) + shelfOverhead
	s.docs[name], s.size, l.room = doc, s.size+size, l.room-size
}

// forget notes that a document has changed, before the feed says so.
func (l *lookups) forget(collection, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.shelves[collection]
	if s == nil || s.docs == nil {
		return
	}
	_, name, _ := strings.Cut(id, "/")
	doc, known := s.docs[name]
	switch {
	case doc != nil:
		s.docs[strings.Clone(name)] = nil
	case known:
	case l.room > -shelfPageBytes:
		l.keep(s, strings.Clone(name), nil)
	default:
		l.drop(s)
	}
}

// forgetAll is for a drop or rename, after which a name may mean another collection.
func (l *lookups) forgetAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.shelves {
		l.drop(s)
	}
}

func (l *lookups) drop(s *shelf) {
	l.room += s.size
	s.docs, s.size, s.whole = nil, 0, false
	for name, other := range l.shelves {
		if other == s {
			delete(l.shelves, name)
		}
	}
}
