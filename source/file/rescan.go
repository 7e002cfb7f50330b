package file

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
)

// rescan lists each existing document once. It writes no state.
type rescan struct {
	planned bool
	pieces  []piece
	at      position
}

// openRescan takes the view at Until if the files still hold it, and else the folder as it is now.
func (f *feed) openRescan(ctx context.Context) error {
	f.rescan = &rescan{at: position{kind: rescanFeed}}
	if at, err := decodePosition(f.Until, mainFeed); err == nil {
		if view, err := loadView(ctx, f.store, at.check); err == nil {
			f.view = view
		} else if !errors.Is(err, etl.ErrHistoryLost) {
			return err
		}
	}
	p, err := f.survey(ctx, true)
	if err != nil {
		return err
	}
	if f.view.serial != 0 && !p.dropped {
		for _, file := range p.files {
			if file.unread = false; file.regrown != nil {
				file.blocks = append(file.blocks, *file.regrown)
			}
		}
	}
	f.pass, f.latest = p, p.files
	f.start(p)
	return nil
}

func (f *feed) planRescan(ctx context.Context, p *pass) error {
	if err := f.runAhead(ctx, p); err != nil {
		return err
	}
	d := differ{feed: f, everything: true, winnersOnly: true}
	d.before, d.after = f.listings(p.files, false, nil)
	if err := d.run(ctx); err != nil {
		return err
	}
	r := f.rescan
	r.planned, r.pieces, p.todo = true, d.after.pieces, d.after.pieces
	if f.From == nil {
		return nil
	}
	from, err := decodePosition(f.From, rescanFeed)
	if err != nil {
		return err
	}
	for r.at.order < min(from.order, uint64(len(r.pieces))) {
		r.advance()
	}
	// If what was listed has changed since, the listing starts over.
	if r.at != from {
		r.at = position{kind: rescanFeed}
	}
	p.todo = p.todo[r.at.order:]
	return nil
}

func (r *rescan) advance() {
	next := &r.pieces[r.at.order]
	r.at.order, r.at.check = r.at.order+1, xxh3.HashStringSeed(next.file.name, r.at.check^next.block.Hash)
}

func (f *feed) stepRescan(ctx context.Context) (batch etl.Batch, wait time.Duration, err error) {
	if f.pass == nil {
		return batch, time.Hour, nil // it has ended
	}
	if !f.rescan.planned {
		if err := f.planRescan(ctx, f.pass); err != nil {
			return batch, 0, err
		}
	}
	k, err := f.take(ctx, f.pass)
	if err != nil {
		return batch, 0, err
	}
	if k == nil {
		f.pass.close()
		f.pass, batch.CaughtUp = nil, true
		f.lag.Store(0)
		f.warnOfWaiting(0)
	} else {
		f.rescan.advance()
		k.changes = slices.DeleteFunc(k.changes, func(c etl.Change) bool { return c.Collection != "" && !f.wants(c.Collection) })
		batch = k.batch()
	}
	batch.Position = f.rescan.at.encode()
	return batch, 0, nil
}
