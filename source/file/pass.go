package file

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// pass takes the feed from the delivered view to the folder as it was listed once.
//
// Where new text only follows what was delivered, each block is cut, parsed and
// catalogued as it is delivered. Otherwise, and on the first lookup, the catalog
// runs ahead, and the blocks that have changes are read a second time.
type pass struct {
	files    []*file
	listedAt uint64
	age      time.Duration // of the latest change then
	era      uint64
	changed  bool
	dropped  bool // text that was delivered has gone
	// whole means that the feed cannot resume inside the pass.
	whole bool

	unread func() (*chunk, error, bool) // nil once all is cut
	stop   func()
	queue  []*chunk // being parsed, in order
	todo   []piece  // catalogued, and next after queue
	stream *stream  // for todo
	cursor int      // the first file that is not in a checkpoint yet
}

// start begins to cut the files' new text.
func (f *feed) start(p *pass) {
	var lag int64
	for _, file := range p.files {
		if file.unread {
			if lag += file.Stamp.Size; len(file.blocks) == 0 || file.byLines() && !file.blocks[0].Coded {
				lag -= file.resume
			}
		}
	}
	f.lag.Store(lag)
	p.unread, p.stop = iter.Pull2(func(yield func(*chunk, error) bool) {
		going := true
		for _, file := range p.files {
			if !file.unread {
				continue
			}
			more, err := f.cut(file, func(k *chunk) bool {
				k.block.Era = p.era
				going = yield(k, nil)
				return going
			})
			if err == nil && !more {
				err = f.ctx.Err()
			}
			if going && err != nil {
				yield(nil, err)
			}
			if err != nil || !more {
				return
			}
		}
	})
}

// close waits for the pass's goroutines and closes its files.
func (p *pass) close() {
	for _, k := range p.queue {
		<-k.ready
	}
	if p.stop != nil {
		p.stop()
	}
	if p.stream != nil {
		p.stream.close()
	}
	p.queue, p.unread, p.stream = nil, nil, nil
}

// cutNext returns the next new block, or nil.
func (p *pass) cutNext() (*chunk, error) {
	if p.unread == nil {
		return nil, nil
	}
	k, err, ok := p.unread()
	if !ok {
		p.unread = nil
	}
	return k, err
}

// loadNext returns the next block of todo, or nil.
func (f *feed) loadNext(ctx context.Context, p *pass) (*chunk, error) {
	if len(p.todo) == 0 {
		return nil, nil
	}
	k := f.newChunk(nil)
	k.piece, k.catalogued, p.todo = p.todo[0], true, p.todo[1:]
	var err error
	if k.records, err = loadRecords(ctx, f.store, k.records, &k.block); err != nil || k.gone || k.block.Refused {
		return k, err
	}
	if p.stream != nil && p.stream.raw.file != k.file {
		p.stream.close()
		p.stream = nil
	}
	if p.stream == nil {
		if p.stream, err = openStream(k.file); err != nil {
			return nil, err
		}
	}
	k.buffer = f.newBuffer(int(k.block.Size))
	k.data, err = p.stream.load(&k.block, k.buffer.data)
	return k, err
}

// work runs a job on a chunk, on a goroutine of its own if the task has several workers.
func (f *feed) work(k *chunk, job func(*chunk, int)) {
	run := func() {
		job(k, f.maxBytes)
		k.ready <- struct{}{}
	}
	if f.Workers > 1 {
		go run()
	} else {
		run()
	}
}

// hasRoom bounds the chunks that are read ahead, by number and by size.
func (f *feed) hasRoom(queue []*chunk) bool {
	size := 0
	for _, k := range queue {
		size += len(k.data)
	}
	return len(queue) == 0 || len(queue) < f.window && int64(size) < f.Memory/8
}

// take returns the pass's next chunk with its changes, or nil at the end.
func (f *feed) take(ctx context.Context, p *pass) (*chunk, error) {
	for f.hasRoom(p.queue) {
		k, err := p.cutNext()
		if k == nil && err == nil {
			k, err = f.loadNext(ctx, p)
		}
		if err != nil {
			return nil, err
		} else if k == nil {
			break
		}
		f.work(k, (*chunk).deliver)
		p.queue = append(p.queue, k)
	}
	if len(p.queue) == 0 {
		return nil, nil
	}
	k := p.queue[0]
	p.queue = slices.Delete(p.queue, 0, 1)
	<-k.ready
	if err := f.register(ctx, k); err != nil {
		return nil, err
	}
	if k.block.Local && !f.wants(k.file.collection) {
		f.setAside(k)
	}
	return k, nil
}

// setAside leaves out the changes that only lookups need, unless the differ picked them. Those with
// a bare id go as "collection"/id, or the task would take customer 1 for a move of order 1.
func (f *feed) setAside(k *chunk) {
	kept, next := 0, 0
	for i := range k.records {
		if k.carries(i) {
			if c, r := &k.changes[next], &k.records[i]; k.picked != nil || !f.aside(k.file, r) {
				if f.apart(k.file, r) {
					c.ID, c.Collection = `"`+k.file.collection+`"/`+r.id, k.file.collection
				}
				k.changes[kept] = k.changes[next]
				kept++
			}
			next++
		}
	}
	k.changes = slices.Delete(k.changes, kept, len(k.changes))
}

// register enters a new block in the catalog.
func (f *feed) register(ctx context.Context, k *chunk) error {
	if k.catalogued {
		return nil
	}
	f.serial++
	k.catalogued, k.block.Serial, k.index = true, f.serial, len(k.file.blocks)
	k.file.blocks = append(k.file.blocks, k.block)
	if err := kv.Put(ctx, f.store, kv.Key(recordsPrefix, f.serial), bytes.Clone(k.blob)); err != nil {
		return err
	}
	// Saving the catalog in the background leaves a checkpoint little to wait for.
	if f.unflushed += len(k.blob); int64(f.unflushed) < f.Memory/32 {
		return nil
	}
	return f.startFlush(ctx)
}

// runAhead catalogues all that the pass has yet to cut, and leaves it in todo.
func (f *feed) runAhead(ctx context.Context, p *pass) error {
	for _, k := range p.queue {
		k.ready <- <-k.ready
		if err := f.register(ctx, k); err != nil {
			return err
		}
	}
	var queue []*chunk
	defer func() {
		for _, k := range queue {
			<-k.ready
		}
	}()
	for {
		for p.unread != nil && f.hasRoom(queue) {
			if k, err := p.cutNext(); err != nil {
				return err
			} else if k != nil {
				f.work(k, (*chunk).catalogue)
				queue = append(queue, k)
			}
		}
		if len(queue) == 0 || ctx.Err() != nil {
			return ctx.Err()
		}
		k := queue[0]
		queue = slices.Delete(queue, 0, 1)
		<-k.ready
		if err := f.register(ctx, k); err != nil {
			return err
		}
		p.todo = append(p.todo, k.piece)
		k.buffer.release()
		k.recycle()
	}
}

// save writes a checkpoint: of the pass up to a piece, or of all of it if that is nil.
func (f *feed) save(ctx context.Context, p *pass, upTo *piece) (etl.Position, error) {
	c := &checkpoint{Parent: f.view.serial, Era: p.era, Last: f.serial}
	if p.dropped {
		c.Parent = 0
	}
	for ; p.cursor < len(p.files); p.cursor++ {
		file := p.files[p.cursor]
		if p.dropped {
			file.saved = 0
		}
		e := edit{Name: []byte(file.name), progress: file.progress, Keep: file.saved, Blocks: file.blocks[file.saved:]}
		if upTo != nil && upTo.file == file {
			e.Blocks, e.Waiting, file.saved = file.blocks[file.saved:upTo.index+1], 0, upTo.index+1
			c.Edits, c.Last = append(c.Edits, e), upTo.block.Serial
			break
		}
		if e.Done = true; file.changed || p.dropped {
			c.Edits = append(c.Edits, e)
		}
	}
	f.serial++
	if err := f.view.apply(f.serial, c); err != nil {
		return nil, err
	}
	if f.view.chain > 2*f.view.size()+256 {
		c, f.view.chain = f.view.whole(), 0
	}
	if err := kv.PutJSON(ctx, f.store, kv.Key(pointPrefix, f.serial), c); err != nil {
		return nil, err
	}
	if err := f.flush(ctx); err != nil {
		return nil, err
	}
	if c.Parent == 0 && !f.pristine {
		f.ackMu.Lock()
		defer f.ackMu.Unlock()
		f.bases = append(f.bases, f.serial)
	}
	f.at.check, f.savedAt, f.unsaved, f.pristine = f.serial, f.Clock.Now(), 0, false
	return f.at.encode(), nil
}

func (f *feed) flush(ctx context.Context) error { return cmp.Or(f.startFlush(ctx), f.store.Wait()) }

func (f *feed) startFlush(ctx context.Context) error {
	if f.unflushed = 0; f.Rescan {
		return nil // it leaves the state to the main feed
	}
	if err := kv.PutJSON(ctx, f.store, serialKey, f.serial); err != nil {
		return err
	}
	return f.store.StartFlush(f.ctx)
}
