package parquet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/pqfile"
)

// A writer takes rows through four forms:
//
//  1. Write checks them and packs them into the runs of a generation.
//  2. When that is full, other goroutines encode each run as a piece: one row group, kept in the spool.
//  3. Prepare bundles pieces with the stored files that must change, and stages one file for each bundle.
//  4. Commit publishes those.
type writer struct {
	*Sink
	env       etl.Env
	owner     Owner
	claim     claim
	limits    limits
	restarted bool

	head    head
	index   *multimap.Map
	tables  map[string]*table // by folded name
	logs    map[deltaKey]*delta.Log
	backlog bool // the last commit left the feed with more to read
	// forgotten caches the ids of partitions whose table was deleted.
	forgotten map[uint64]bool

	// These belong to the present commit.
	docs     docSet // in history tables, to the present generation
	streams  map[streamKey]*stream
	parts    map[partRecord]*part
	enrolled map[uint64]*part
	spool    spool
	intent   *intent
	marker   []Staged // by destination

	filling, sealed *generation
	encoding        *errgroup.Group // works on sealed
	room            int             // how far filling may grow until that is done
	encoders        chan *encoder
	slabs           chan []byte

	document // the one being written
}

// limits divides the memory budget. While rows arrive, it is spent on two generations,
// the spool and the encoders; in Prepare, files being assembled take the generations' place.
type limits struct {
	generation, generations, rowGroup, path int
	spool, file, assembly                   int64
}

// requests bounds the calls in progress to one destination, and so the open files.
const requests = 32

func (s *Sink) newWriter(env etl.Env) *writer {
	memory := min(max(cmp.Or(env.Memory, 64<<20), 1<<20), pqfile.MaxTexts)
	w := &writer{
		Sink: s, env: env,
		owner: Owner{fmt.Sprintf("%012x", xxh3.HashString(env.StateID)>>16), env.Epoch},
		limits: limits{
			generation: int(memory / 3), generations: int(memory / 2), spool: memory / 8, assembly: memory / 2, path: math.MaxInt,
			file: cmp.Or(s.cfg.FileBytes, memory/8), rowGroup: int(cmp.Or(s.cfg.RowGroupBytes, memory/8)),
		},
		tables: map[string]*table{}, logs: map[deltaKey]*delta.Log{}, forgotten: map[uint64]bool{}, encoding: new(errgroup.Group),
	}
	if env.Count == nil {
		w.env.Count = func(string, int64) {}
	}
	w.claim = claim{w.owner.ID, env.Task, env.CustomPartitionValue, env.Shard.Index, max(env.Shard.Count, 1)}
	for _, d := range s.cfg.To {
		if m, ok := d.(PathLimiter); ok {
			w.limits.path = min(w.limits.path, m.MaxPath())
		}
	}
	w.spool.limit = w.limits.spool
	w.allocate()
	w.startCommit()
	return w
}

// allocate gives the writer empty buffers, which grow as they are needed.
func (w *writer) allocate() {
	codec := compress.Codecs.Snappy
	if w.cfg.Compression == Zstd {
		codec = compress.Codecs.Zstd
	}
	// Each encoder holds a row group.
	w.encoders = make(chan *encoder, max(1, min(w.env.Workers, max(2, int(w.limits.assembly)/w.limits.rowGroup))))
	for range cap(w.encoders) {
		w.encoders <- &encoder{Writer: pqfile.NewWriter(codec)}
	}
	w.slabs = make(chan []byte, w.limits.generation/slabBytes+1)
	w.filling, w.sealed, w.docs = newGeneration(w.slabs), newGeneration(w.slabs), docSet{}
}

func (w *writer) startCommit() {
	w.streams, w.parts, w.enrolled = map[streamKey]*stream{}, map[partRecord]*part{}, map[uint64]*part{}
	w.docs.reset()
}

// Open implements [etl.Sink].
func (s *Sink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	if err := env.Declare(etl.SinkTraits{Kind: "parquet", Current: !s.cfg.History}); err != nil {
		return nil, err
	}
	if err := s.Validate(); err != nil {
		return nil, etl.Permanent(err)
	}
	w := s.newWriter(env)
	w.restarted = hook.From(ctx).Restarted
	if err := w.recover(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (w *writer) recover(ctx context.Context) error {
	state := w.env.State
	w.head = head{Format: format, Compacted: w.compacts()}
	if _, err := kv.GetJSON(ctx, state, headKey, &w.head); err != nil {
		return err
	}
	if w.head.Format != format {
		return etl.Permanent(fmt.Errorf("parquet: the state has format version %d, and this program reads %d", w.head.Format, format))
	}
	var written []*schema
	if err := scan(ctx, state, tablePrefix, func(_ string, s *schema) { written = append(written, s) }); err != nil {
		return err
	}
	if _, err := kv.GetJSON(ctx, state, intentKey, &w.intent); err != nil {
		return err
	}
	var err error
	if w.intent != nil {
		// The tables come first, so that nothing is published under changed settings.
		if err = w.openTables(ctx, written); err == nil {
			err = w.finish(ctx)
		}
	}
	if err == nil && w.restarted {
		written, err = w.forgetDeleted(ctx, written)
	}
	if err == nil && (len(w.tables) == 0 || w.restarted) {
		err = w.openTables(ctx, written)
	}
	if err != nil {
		return err
	}
	err = w.each(func(_ int, d Destination) error {
		steps := []func() error{func() error { return w.checkMarker(ctx, d) }, func() error { return d.Discard(ctx, w.owner) }}
		return parallel(len(steps), len(steps), func(i int) error { return steps[i]() })
	})
	if err != nil {
		return err
	}
	if err := w.checkPresence(ctx, written); err != nil {
		return err
	}
	w.index, err = multimap.Open(ctx, kv.Prefix(state, indexPrefix))
	return err
}

func (w *writer) openTables(ctx context.Context, written []*schema) error {
	tables := make([]*table, len(written))
	err := parallel(len(written), requests, func(i int) (err error) {
		tables[i], err = w.openTable(ctx, written[i].Name, written[i])
		return err
	})
	if err != nil {
		return err
	}
	clear(w.tables)
	for _, t := range tables {
		w.tables[fold(t.name)] = t
	}
	return nil
}

func (s *Sink) destinations() []string {
	names := make([]string, len(s.cfg.To))
	for i, d := range s.cfg.To {
		names[i] = d.String()
	}
	return names
}

func (s *Sink) compacts() bool { return !s.cfg.History || s.cfg.CompactHistory }

// Close implements [etl.Writer].
func (w *writer) Close() error {
	// A failure to encode concerns rows that are being dropped anyway.
	_ = w.encoding.Wait()
	w.closeIdle()
	return w.spool.reset()
}

// parallel calls do for 0 to n-1 from a limited number of goroutines, and returns the first error.
func parallel(n, limit int, do func(i int) error) error {
	if n == 1 {
		return do(0)
	}
	var g errgroup.Group
	g.SetLimit(limit)
	for i := range n {
		g.Go(func() error { return do(i) })
	}
	return g.Wait()
}
