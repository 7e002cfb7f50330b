// Package table turns a task's results into the Parquet files of tables, exactly once.
//
// A row goes through five steps:
//
//  1. The packer checks it against its table's schema, and packs it into the
//     memtable, which has a row buffer for each partition (pack.go, memtable.go).
//  2. When the memtable is full, other goroutines encode each row buffer as a row
//     group, and keep it in the spool (buffer.go).
//  3. In Prepare, the planner decides which row groups and stored files make up
//     each new file. That includes merging small files (fileplan.go).
//  4. The assembler builds those files without the rows that are superseded, and
//     stages them where readers do not look (assemble.go).
//  5. The publisher records the staged files in the state as an intent, and in Commit,
//     or in Open after a crash, makes them visible (publish.go, recover.go).
//
// Two things vary, each behind an interface. The mode decides what a new result does
// to a document's earlier rows: a current table replaces them and a history keeps
// them. It owns the index from documents to where their rows are. The [Format]
// decides how readers learn which files make up the table. Where a format lets other
// programs rewrite those, the adopter takes their files in (adopt.go).
package table

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/table/catalog"
)

// Config describes a [Writer].
type Config struct {
	Stores lake.Stores
	// Kind is recorded with each table. Its History chooses the mode, and Format must agree with the rest.
	Kind   catalog.Kind
	Format Format
	// Compact merges small files.
	Compact bool
	// Retention is how long a table with a log keeps replaced files, or 0 for the default rule.
	Retention time.Duration
	// NewWriter makes the encoders.
	NewWriter func() pqfile.Writer
	// Settings is keyed by the table's folded name.
	Settings map[string]schema.Settings
	// Nested stores the objects and arrays of all rows as structs and lists.
	Nested bool
	// FileBytes and RowGroupBytes default to an eighth of the memory.
	FileBytes, RowGroupBytes int64
	// Restarted says that the task is reading everything again, after a reset.
	Restarted bool
	// IgnoredKeyBits lets tests make the index's keys collide.
	IgnoredKeyBits uint64
}

// limits divides the memory budget. While rows arrive, it is spent on two memtables, the
// spool and the encoders. In Prepare, the files being assembled take the memtables' place.
type limits struct {
	memtable, bothMemtables, rowGroup, encoders int
	spool, file, assembly                       int64
}

func newLimits(env etl.Env, cfg Config) limits {
	memory := min(max(cmp.Or(env.Memory, 64<<20), 1<<20), pqfile.MaxTexts)
	l := limits{
		memtable: int(memory / 3), bothMemtables: int(memory / 2), spool: memory / 8, assembly: memory / 2,
		file: cmp.Or(cfg.FileBytes, memory/8), rowGroup: int(cmp.Or(cfg.RowGroupBytes, memory/8)),
	}
	// Each encoder holds a row group.
	l.encoders = max(1, min(env.Workers, max(2, int(l.assembly)/l.rowGroup)))
	return l
}

// Writer is an [etl.Writer].
type Writer struct {
	cfg    Config
	limits limits
	// backlog says that the last commit left the feed with more to read.
	backlog bool

	state      *state
	tables     *tableSet
	partitions *partitionSet
	mode       mode
	packer     *packer
	buffer     *buffer
	planner    *planner
	assembler  *assembler
	publisher  *publisher
	retention  *retention
}

// Open recovers from whatever ended the last writer. env needs a Logger.
func Open(ctx context.Context, env etl.Env, cfg Config) (*Writer, error) {
	if env.Count == nil {
		env.Count = func(string, int64) {}
	}
	state, err := openState(ctx, env.State, cfg.Compact)
	if err != nil {
		return nil, err
	}
	owner := lake.OwnerID(env.StateID)
	w := &Writer{cfg: cfg, limits: newLimits(env, cfg), state: state}
	w.tables = newTableSet(cfg.Format, state, &catalog.Catalog{
		Stores: cfg.Stores, Kind: cfg.Kind, Nested: cfg.Nested, Settings: cfg.Settings, Restarted: cfg.Restarted, Count: env.Count,
		Claim: catalog.Claim{
			ID: owner, Task: env.Task, CustomPartitionValue: env.CustomPartitionValue, Shard: env.Shard.Index, Shards: max(env.Shard.Count, 1),
		},
	})
	w.partitions = newPartitionSet(state, w.tables, cfg.Stores)
	hasher := hasher{env.StateID, cfg.IgnoredKeyBits}
	w.mode = &current{hasher: hasher, index: state.index, partitions: w.partitions}
	if cfg.Kind.History {
		w.mode = &history{index: state.index, partitions: w.partitions}
	}
	w.packer = &packer{hasher: hasher, tables: w.tables, partitions: w.partitions}
	w.buffer = newBuffer(w.limits, cfg.NewWriter)
	adopter := &adopter{state: state, stores: cfg.Stores, buffer: w.buffer, owner: owner, env: env, neighbours: map[*table]map[string][]uint64{}}
	w.planner = &planner{state: state, adopter: adopter, format: cfg.Format, owner: owner, fileBytes: w.limits.file, compacts: cfg.Compact}
	w.assembler = &assembler{stores: cfg.Stores, format: cfg.Format, mode: w.mode, buffer: w.buffer}
	now := time.Now
	if env.Clock != nil {
		now = env.Clock.Now
	}
	w.retention = &retention{state: state, now: now, period: cfg.Retention, ledgers: map[string]*ledger{}}
	w.publisher = &publisher{retention: w.retention, adopter: adopter, stores: cfg.Stores, format: cfg.Format, state: state, owner: owner, count: env.Count}
	if err := w.recover(ctx); err != nil {
		return nil, err
	}
	return w, nil
}

// Write implements [etl.Writer].
func (w *Writer) Write(ctx context.Context, results []etl.Result) error {
	w.packer.call++
	for i := range results {
		r, m := &results[i], w.buffer.filling
		doc, err := w.packer.pack(ctx, m, r)
		if err != nil {
			return err
		}
		w.mode.add(m, r, doc)
		switch size := m.size(); {
		case size >= w.limits.memtable:
			err = w.flush(ctx)
		case size >= w.buffer.room:
			err = w.buffer.wait()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// flush hands the memtable to the encoders.
func (w *Writer) flush(ctx context.Context) error {
	progress, err := w.mode.beforeFlush(ctx, w.buffer.filling)
	if err != nil {
		return err
	}
	return w.buffer.flush(progress)
}

// Prepare implements [etl.Writer].
func (w *Writer) Prepare(ctx context.Context, at etl.Checkpoint) error {
	large := w.mode.results() > 4096 || w.buffer.size() > 1<<20
	if large {
		w.buffer.dropSpareSlabs()
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	if err := w.mode.findCandidates(ctx); err != nil {
		return err
	}
	tables, err := w.tables.sync(ctx)
	if err != nil {
		return err
	}
	// When compaction has just been turned on, any partition may need it.
	if err := w.partitions.registerForUpkeep(ctx, tables, w.cfg.Compact && !w.state.head.Compacted); err != nil {
		return err
	}
	w.state.head.Compacted = w.cfg.Compact
	if err := w.tables.inspect(ctx, tables); err != nil {
		return err
	}
	for _, t := range tables {
		if _, err := w.retention.ledger(ctx, t.Name); err != nil {
			return err
		}
	}
	plans, entries, err := w.stage(ctx, w.backlog || !at.CaughtUp)
	if err = errors.Join(err, w.buffer.wait(), w.buffer.spool.reset()); err != nil {
		return err
	}
	if err := w.publisher.record(ctx, tables, plans); err != nil {
		return err
	}
	if err := w.state.updateIndex(ctx, plans, entries); err != nil {
		return err
	}
	w.backlog = !at.CaughtUp
	w.partitions.reset()
	clear(w.planner.adopter.neighbours)
	w.mode.reset(large)
	if large {
		// The write of the state needs memory next, and the feed may go quiet.
		w.buffer.allocate()
	}
	return w.state.saveHead(ctx)
}

// stage plans the files of each partition in the commit, and has them assembled and
// staged in parallel. It also returns the index's entries for the commit's own rows.
func (w *Writer) stage(ctx context.Context, backlog bool) ([]*filePlan, []multimap.Pair, error) {
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.SetLimit(max(1, lake.Requests/len(w.cfg.Stores), w.limits.encoders))
	memory := semaphore.NewWeighted(w.limits.assembly)
	var started []*filePlan
	start := func(p *partition) error {
		plans, err := w.planner.plan(ctx, p, backlog)
		for _, plan := range plans {
			// A job holds its sources and its result.
			weight := min(2*plan.size, w.limits.assembly)
			if err := memory.Acquire(ctx, weight); err != nil {
				return err
			}
			if len(started) == 0 {
				// Staging it now, beside the files, saves a round trip.
				jobs.Go(func() error { return w.publisher.stageMarker(ctx) })
			}
			started = append(started, plan)
			jobs.Go(func() error {
				defer memory.Release(weight)
				return w.assembler.assemble(ctx, plan)
			})
		}
		return err
	}
	for _, p := range w.partitions.inOrder() {
		if err := start(p); err != nil {
			// A job's failure cancels this loop, and is the better one to report.
			jobs.Go(func() error { return err })
			break
		}
	}
	// This runs while the files go to the disk.
	entries := w.mode.newEntries(started)
	return started, entries, jobs.Wait()
}

// Commit implements [etl.Writer].
func (w *Writer) Commit(ctx context.Context) error {
	if w.publisher.intent == nil {
		return nil
	}
	return w.publisher.publish(ctx, false)
}

// Close implements [etl.Writer].
func (w *Writer) Close() error {
	// A failure to encode concerns rows that are being dropped anyway.
	_ = w.buffer.wait()
	return w.buffer.spool.reset()
}
