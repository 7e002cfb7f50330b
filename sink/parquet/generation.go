package parquet

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/etl/etl/internal/pqfile"
)

const (
	cellBytes = pqfile.CellBytes
	slabBytes = 128 << 10
	// A run's chunks start small, since there may be very many partitions.
	minChunk, maxChunk = 128, 8 << 10
	// slack lets the last cell of a chunk be read as a whole word.
	slack = 8
	// The memory of a run and its partition, of a plan's cell, and of a version.
	runBytes, planBytes, versionBytes = 512, 128, 64
)

// generation holds packed rows until it is full or the commit comes.
type generation struct {
	texts   pqfile.Texts
	plans   []*plan
	byShape map[planKey]*plan
	runs    []*run
	bytes   int

	pool  chan []byte
	slabs [][]byte
	free  []byte // the rest of the last slab

	// History tables note each result, and the ids of the partitions that it has rows in.
	versions []version
	placed   []uint32
}

func newGeneration(pool chan []byte) *generation {
	return &generation{pool: pool, byShape: map[planKey]*plan{}}
}

func (g *generation) size() int { return g.bytes + g.texts.Size() + len(g.versions)*versionBytes }

func (g *generation) addPlan(p *plan) *plan {
	p.number, g.plans = len(g.plans), append(g.plans, p)
	g.bytes += planBytes * (len(p.cells) + len(p.schema.Columns))
	return p
}

// run is rows of one partition that will be one row group.
type run struct {
	part   *part
	chunks [][]byte
	chunk  []byte // the one being filled
	docs   []docRows
	rows   int
	weight int
}

type docRows struct{ doc, rows uint32 }

func (g *generation) append(p *part, doc uint32, row []byte, weight, limit int) {
	r := p.open
	if r == nil || r.weight+weight > limit {
		r = &run{part: p}
		p.open, g.runs, g.bytes = r, append(g.runs, r), g.bytes+runBytes
	}
	if len(r.chunk)+len(row)+slack > cap(r.chunk) {
		r.chunks = append(r.chunks, r.chunk)
		r.chunk = g.allocate(max(min(2*cap(r.chunk), maxChunk), minChunk, len(row)+slack))
	}
	r.chunk, r.rows, r.weight = append(r.chunk, row...), r.rows+1, r.weight+weight
	if n := len(r.docs) - 1; n >= 0 && r.docs[n].doc == doc {
		r.docs[n].rows++
	} else {
		r.docs, g.bytes = append(r.docs, docRows{doc, 1}), g.bytes+8
	}
}

func (g *generation) allocate(size int) []byte {
	g.bytes += size
	if size > slabBytes/4 {
		return make([]byte, 0, size)
	}
	if size > len(g.free) {
		select {
		case g.free = <-g.pool:
		default:
			g.free = make([]byte, slabBytes)
		}
		g.slabs = append(g.slabs, g.free)
	}
	chunk := g.free[:0:size]
	g.free = g.free[size:]
	return chunk
}

func (g *generation) reset() {
	for _, slab := range g.slabs {
		select {
		case g.pool <- slab:
		default:
		}
	}
	g.texts.Reset()
	clear(g.byShape)
	g.plans, g.runs, g.slabs, g.free, g.bytes = nil, nil, nil, nil, 0
	g.versions, g.placed = g.versions[:0], g.placed[:0]
}

// piece is a run, encoded as a Parquet file of its own.
type piece struct {
	layout *pqfile.Layout
	docs   []docRows // those that were not yet superseded
	// until is the number of results that had been written when it was sealed.
	until uint32

	// The rest is set when done has been waited for. A piece without rows has no size.
	done sync.WaitGroup
	spooled
	err error
}

// makeRoom is for when the generation has outgrown w.room.
func (w *writer) makeRoom(ctx context.Context) error {
	if w.filling.size() >= w.limits.generation {
		return w.seal(ctx)
	}
	w.room = w.limits.generation
	return w.encoding.Wait()
}

// seal hands the generation to the encoders, and starts another.
func (w *writer) seal(ctx context.Context) error {
	g := w.filling
	if w.cfg.History {
		if err := w.markDeletions(ctx); err != nil {
			return err
		}
	}
	w.docs.settle(nil)
	if err := w.encoding.Wait(); err != nil {
		return err
	}
	for _, p := range g.plans {
		w.aim(p)
	}
	// In the order in which Prepare stages them, so that the first files are written while the last are encoded.
	slices.SortStableFunc(g.runs, func(a, b *run) int { return cmp.Compare(a.part.id, b.part.id) })
	pieces := make([]*piece, len(g.runs))
	for i, r := range g.runs {
		layout, err := r.part.table.fileLayout(w.cfg.Delta)
		if err != nil {
			return err
		}
		pieces[i] = &piece{layout: layout, until: w.docs.len()}
		pieces[i].done.Add(1)
		r.part.open, r.part.lastDoc, r.part.pieces = nil, 0, append(r.part.pieces, pieces[i])
	}
	superseded := slices.Clone(w.docs.superseded)
	w.filling, w.sealed, w.lastPlan = w.sealed, g, nil
	w.room = max(w.limits.generations-g.size(), 0)
	w.encoding.Go(func() error {
		defer g.reset()
		var next atomic.Int64
		return parallel(min(cap(w.encoders), len(pieces)), cap(w.encoders), func(int) (err error) {
			for i := int(next.Add(1) - 1); i < len(pieces); i = int(next.Add(1) - 1) {
				if err == nil {
					err = w.encodeRun(g, g.runs[i], superseded, pieces[i])
				}
				pieces[i].err = err
				pieces[i].done.Done()
			}
			return err
		})
	})
	return nil
}

// encoder is the scratch memory for making one file.
type encoder struct {
	*pqfile.Writer
	matrix matrix
	reader pqfile.Reader
	batch  pqfile.Batch
	texts  pqfile.Texts
	drop   []bool
	out    []byte
}

func (w *writer) encodeRun(g *generation, r *run, superseded bitset, out *piece) error {
	e := <-w.encoders
	defer func() { w.encoders <- e }()
	batch, docs := e.matrix.unpack(r, g, out.layout, superseded)
	if !w.cfg.History {
		out.docs = docs
	}
	if r.weight > w.limits.rowGroup/2 && cap(e.out) < r.weight {
		// Growing by doubling could take twice as much.
		e.out = make([]byte, 0, max(r.weight, w.limits.rowGroup)+r.weight/16)
	}
	e.Start(out.layout, e.out)
	if err := e.Encode(batch); err != nil {
		return err
	}
	data, err := e.Finish()
	if data != nil {
		e.out = data
	}
	if err == nil {
		out.spooled, err = w.spool.put(data)
	}
	return err
}
