package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/multimap"
)

// Prepare implements [etl.Writer].
func (w *writer) Prepare(ctx context.Context, at etl.Checkpoint) error {
	large := w.docs.len() > 4096 || w.filling.size()+int(w.spool.size()) > 1<<20
	if large {
		// The files about to be assembled take the place of the spare slabs.
		for w.filling.pool = nil; len(w.slabs) > 0; {
			<-w.slabs
		}
	}
	if err := w.seal(ctx); err != nil {
		return err
	}
	var tables []*table
	for _, name := range slices.Sorted(maps.Keys(w.tables)) {
		t := w.tables[name]
		if t.widenForRefused(); t.used {
			tables = append(tables, t)
		}
	}
	if err := parallel(len(tables), requests, func(i int) error { return w.agree(ctx, tables[i]) }); err != nil {
		return err
	}
	if err := errors.Join(w.findSuspects(ctx), w.enrolUpkeep(ctx, tables)); err != nil {
		return err
	}
	bundles, fresh, err := w.stage(ctx, w.backlog || !at.CaughtUp)
	if err = errors.Join(err, w.encoding.Wait(), w.spool.reset()); err != nil {
		return err
	}
	if err := w.record(ctx, tables, bundles, fresh); err != nil {
		return err
	}
	if w.backlog = !at.CaughtUp; large {
		// The write of the state needs memory next, and the feed may go quiet.
		w.allocate()
	}
	w.startCommit()
	return nil
}

// findSuspects asks the index which stored files may hold the commit's documents.
func (w *writer) findSuspects(ctx context.Context) error {
	if w.index.Empty() || w.docs.len() == 0 {
		return nil
	}
	found, err := w.index.Find(ctx, w.docs.keys())
	if err != nil {
		return err
	}
	var obsolete []multimap.Pair
	for _, pair := range found {
		id, file := splitSlot(pair.Value)
		p, err := w.partByID(ctx, id)
		if err != nil {
			return err
		}
		if p == nil {
			obsolete = append(obsolete, pair)
			continue
		}
		if p.suspects == nil {
			p.suspects = map[uint64]bool{}
		}
		p.suspects[file] = true
	}
	return w.index.Update(ctx, nil, obsolete)
}

// enrolUpkeep adds the partitions that have an old schema, or all when compaction has just been turned on.
func (w *writer) enrolUpkeep(ctx context.Context, tables []*table) error {
	all, stale := w.compacts() && !w.head.Compacted, false
	for _, t := range tables {
		t.rewrite = t.stale(w.cfg.Delta)
		stale = stale || t.rewrite
	}
	if !all && !stale {
		return nil
	}
	return scan(ctx, w.env.State, partPrefix, func(key string, r partRecord) {
		if r.Table != "" && (all || w.tables[fold(r.Table)].rewrite) {
			w.enrolAs(kv.Number(key), r)
		}
	})
}

// stage decides which files each partition of the commit is to have, and stages
// those that change. It also returns the index's pairs for the commit's own rows.
func (w *writer) stage(ctx context.Context, backlog bool) ([]*bundle, []multimap.Pair, error) {
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.SetLimit(max(1, requests/len(w.cfg.To), cap(w.encoders)))
	memory := semaphore.NewWeighted(w.limits.assembly)
	var written []*bundle
	start := func(p *part) error {
		bundles, err := w.bundle(ctx, p, backlog)
		for _, b := range bundles {
			// A job holds its sources and its result.
			weight := min(2*b.size, w.limits.assembly)
			if err := memory.Acquire(ctx, weight); err != nil {
				return err
			}
			if written = append(written, b); len(written) == 1 {
				// Staging it now, beside the files, saves a round trip.
				jobs.Go(func() error { return w.stageMarker(ctx) })
			}
			jobs.Go(func() error {
				defer memory.Release(weight)
				return w.assemble(ctx, b)
			})
		}
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(w.enrolled)) {
		if err := start(w.enrolled[id]); err != nil {
			// A job's failure cancels the loop, and is the better one to report.
			jobs.Go(func() error { return err })
			break
		}
	}
	fresh := w.freshPairs(written) // while the files go to the disk
	return written, fresh, jobs.Wait()
}

// bundle returns the files to write in one partition.
func (w *writer) bundle(ctx context.Context, p *part, backlog bool) ([]*bundle, error) {
	layout, err := p.table.fileLayout(w.cfg.Delta)
	if err != nil {
		return nil, err
	}
	var bundles []*bundle
	if !p.isNew && (w.compacts() || p.table.rewrite) {
		err := scan(ctx, w.env.State, kv.Key(filePrefix, p.id), func(_ string, f fileRecord) {
			bundles = append(bundles, &bundle{files: []fileRecord{f}, size: f.Size, dirty: p.table.rewrite || p.suspects[f.Number]})
		})
		if err != nil {
			return nil, err
		}
	}
	for _, piece := range p.pieces {
		if piece.done.Wait(); piece.err != nil {
			return nil, piece.err
		}
	}
	if bundles = place(bundles, p.pieces, w.limits.file); w.compacts() {
		bundles = compact(bundles, w.limits.file, backlog)
	}
	bundles = slices.DeleteFunc(bundles, func(b *bundle) bool { return !b.changes() })
	for _, b := range bundles {
		if b.part, b.layout = p, layout; len(b.files) > 0 {
			b.file = b.files[0]
		} else {
			w.head.Files++
			b.file.Number = w.head.Files
		}
		if len(b.files) == 0 || w.cfg.Delta {
			b.file.Name = fileName(w.owner, p.Transform, w.head.Commit+1, b.file.Number)
		}
	}
	return bundles, nil
}

// batch gathers writes to the state.
type batch struct {
	writes map[string][]byte
	err    error
}

func (b *batch) put(key string, record any) {
	value, err := json.Marshal(record)
	b.writes[key], b.err = value, errors.Join(b.err, err)
}

// record puts the new files, and what Commit must do, in the state.
func (w *writer) record(ctx context.Context, tables []*table, bundles []*bundle, fresh []multimap.Pair) error {
	state := batch{writes: map[string][]byte{}}
	in := &intent{Commit: w.head.Commit + 1, Destinations: w.destinations(), Staged: make([][]Staged, len(w.cfg.To))}
	bundles = slices.DeleteFunc(bundles, func(b *bundle) bool { return b.unchanged })
	for _, b := range bundles {
		for _, f := range b.files {
			state.writes[kv.Key(filePrefix, b.part.id, f.Number)] = nil
			if !w.cfg.Delta && (b.staged == nil || f.Name != b.file.Name) {
				in.Remove = append(in.Remove, b.part.path(f.Name))
			}
		}
		if b.staged != nil {
			state.put(kv.Key(filePrefix, b.part.id, b.file.Number), b.file)
		}
		for i, staged := range b.staged {
			in.Staged[i] = append(in.Staged[i], staged)
		}
		if in.rewritten += int64(len(b.files)); b.staged != nil {
			in.files, in.bytes = in.files+1, in.bytes+b.file.Size
		}
	}
	if w.cfg.Delta {
		if err := w.recordDelta(ctx, in, &state, tables, bundles); err != nil {
			return err
		}
	}
	for _, t := range tables {
		if t.written == nil || !t.written.covers(t.schema) {
			state.put(tablePrefix+fold(t.name), t.schema)
		}
		t.written = t.schema
	}
	if len(in.Staged[0])+len(in.Remove)+len(in.Logs)+len(w.marker) > 0 {
		if err := w.stageMarker(ctx); err != nil {
			return err
		}
		for i, marker := range w.marker {
			in.Staged[i] = append(in.Staged[i], marker)
		}
		w.intent, w.head.Commit, w.marker = in, in.Commit, nil
		state.put(intentKey, in)
	}
	if len(state.writes)+len(w.enrolled) == 0 {
		return nil
	}
	w.head.Compacted = w.compacts()
	if state.put(headKey, w.head); state.err != nil {
		return state.err
	}
	return errors.Join(w.indexBundles(ctx, bundles, fresh), w.env.State.Apply(ctx, state.writes))
}

func (w *writer) freshPairs(bundles []*bundle) []multimap.Pair {
	count := 0
	for _, b := range bundles {
		for _, p := range b.pieces {
			count += len(p.docs)
		}
	}
	pairs := make([]multimap.Pair, 0, count)
	for _, b := range bundles {
		for _, p := range b.pieces {
			for _, d := range p.docs {
				if !w.docs.superseded.has(d.doc) {
					pairs = append(pairs, multimap.Pair{Key: w.docs.hash(d.doc).Hi, Value: slot(b.part.id, b.file.Number)})
				}
			}
		}
	}
	multimap.Sort(pairs)
	return pairs
}

func (w *writer) indexBundles(ctx context.Context, bundles []*bundle, add []multimap.Pair) error {
	var remove []multimap.Pair
	for _, b := range bundles {
		add, remove = append(add, b.add...), append(remove, b.remove...)
	}
	return w.index.Update(ctx, add, remove)
}
