package file

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"
)

const (
	// Between thorough surveys, a file above trustedSize that grew has only its last block compared.
	trustedSize   = 32 << 20
	thoroughEvery = time.Minute
	// A last block below these sizes is cut again with what follows, so that small appends do not pile up.
	smallBytes, smallRecords = blockBytes / 4, blockRecords / 4
)

// survey lists the folder and works out how much of the delivered view still stands.
func (f *feed) survey(ctx context.Context, thorough bool) (*pass, error) {
	p := &pass{listedAt: f.source.tick(f.at.order), era: f.view.era}
	var err error
	if p.files, err = list(f.source.path); err != nil {
		return nil, err
	}
	var moved []*file
	for _, now := range p.files {
		old := f.view.files[now.name]
		if old != nil && old.Stamp == now.Stamp && (!old.Unsure || !thorough) {
			now.progress, now.blocks, now.changed = old.progress, slices.Clip(old.blocks), !old.Done
		} else {
			now.changed, moved = true, append(moved, now)
		}
	}
	if p.age, err = settle(ctx, moved); err != nil {
		return nil, err
	}
	var buf []byte
	for _, now := range moved {
		if old := f.view.files[now.name]; old != nil && old.byLines() && slices.ContainsFunc(old.blocks, func(b block) bool { return b.Count > 0 }) {
			if buf == nil {
				buf = make([]byte, blockBytes)
			}
			now.Unsure = !thorough && old.Stamp.Size > trustedSize && now.Stamp.Size > old.Stamp.Size && now.Stamp.Inode == old.Stamp.Inode
			if err := keepBlocks(ctx, now, old, buf); err != nil {
				return nil, err
			}
		}
	}

	known := 0
	for _, now := range p.files {
		now.kept = len(now.blocks)
		now.unread, now.saved = now.changed, now.kept
		if old := f.view.files[now.name]; old != nil {
			known++
			p.dropped = p.dropped || now.kept < len(old.blocks)
		}
		if now.kept > 0 {
			last := &now.blocks[now.kept-1]
			now.resume, now.unread = last.end(), now.changed && !last.Unfinished
			if now.unread && now.byLines() && !last.Coded && !last.Refused &&
				last.Size < smallBytes && last.Count < smallRecords && now.Stamp.Size > last.end() {
				now.regrown, now.blocks, now.saved = last, slices.Clip(now.blocks[:now.kept-1]), now.kept-1
			}
		}
		p.changed = p.changed || now.changed
	}
	if p.dropped = p.dropped || known < len(f.view.files); p.dropped {
		p.changed, p.era = true, p.era+1
	}
	return p, nil
}

// keepBlocks gives now the blocks of old that it still starts with.
func keepBlocks(ctx context.Context, now, old *file, buf []byte) error {
	s, err := openStream(now)
	if err != nil {
		return err
	}
	defer s.close()
	kept := 0
	if now.Unsure {
		kept = len(old.blocks) - 1
	}
	for ; kept < len(old.blocks) && ctx.Err() == nil; kept++ {
		b := &old.blocks[kept]
		ok, err := s.holds(b, buf)
		if err != nil {
			return err
		}
		if ok && b.Open && kept == len(old.blocks)-1 {
			// Otherwise the last line has been continued.
			n, err := s.Read(buf[:1])
			ok = n == 0 && errors.Is(err, io.EOF) || n == 1 && (buf[0] == '\n' || buf[0] == '\r')
		}
		if !ok && now.Unsure {
			now.Unsure = false
			return keepBlocks(ctx, now, old, buf)
		}
		if !ok || b.Unfinished || b.Coded != s.coded {
			break
		}
	}
	// An open block that others follow was vouched for by the first of them.
	for kept < len(old.blocks) && kept > 0 && old.blocks[kept-1].Open {
		kept--
	}
	now.blocks = slices.Clip(old.blocks[:kept])
	return ctx.Err()
}

// settle returns how long ago the newest of the files changed. It waits until the file
// system's clock has ticked since then, so that any later change gives another stamp.
func settle(ctx context.Context, files []*file) (age time.Duration, err error) {
	var wait time.Duration
	now, age := time.Now(), time.Hour
	for _, f := range files {
		tick, changed := 16*time.Millisecond, f.Stamp.Changed
		if changed == 0 {
			changed = f.Stamp.Modified
		}
		if changed%int64(time.Second) == 0 {
			tick = 2 * time.Second
		}
		if since := now.Sub(time.Unix(0, changed)); since > -tick {
			wait, age = max(wait, tick-since), min(age, since)
		}
	}
	return age, sleep(ctx, wait)
}

// atRest reports whether a file's writer seems to have finished, and waits a moment to see.
func atRest(ctx context.Context, f *file) bool {
	age := time.Since(time.Unix(0, cmp.Or(f.Stamp.Changed, f.Stamp.Modified)))
	if sleep(ctx, min(quietTime-age, quietTime)) != nil {
		return false
	}
	now, err := readStamp(f.path)
	return err == nil && now == f.Stamp
}

// sleep waits in real time, which is what files go by.
func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
