package file

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// The catalog remembers what the feed has delivered, so that it can tell what
// changed. A source's state is saved at once and its position only later, so
// nothing in it is overwritten; what a committed position no longer needs is removed.
//
// Format version 1. Blocks and checkpoints share one sequence of serial numbers.
const (
	serialKey     = "n" // the last serial number, as JSON
	recordsPrefix = "r" // + serial: a block's records; see encodeRecords
	pointPrefix   = "c" // + serial: a checkpoint, as JSON
	indexedKey    = "l" // the blocks in the id index; it exists once a lookup has been answered
	indexPrefix   = "i" // the id index
)

// block is a stretch of a file's text that is read as one.
type block struct {
	Serial       uint64
	Offset, Size int64
	Hash         uint64
	Line, Lines  int
	Count        int    // of records
	Era          uint64 `json:",omitempty"` // the number of times that text had gone from the folder before
	Coded        bool   `json:",omitempty"` // see stream
	Local        bool   `json:",omitempty"` // some record is local
	Plain        bool   `json:",omitempty"` // it has local documents, and no others
	Anonymous    bool   `json:",omitempty"` // no record has an id
	Tombstones   bool   `json:",omitempty"`
	Open         bool   `json:",omitempty"` // its last line has no newline
	Refused      bool   `json:",omitempty"` // it is one refused record, or held ones; its text is never loaded
	Unfinished   bool   `json:",omitempty"` // that record reaches to the end of the file

	weight int64  // its share of the lag
	sum    uint64 // of its stored records
	loose  bool   // it may end a bare id's document without naming that one's collection
}

func (b *block) end() int64 { return b.Offset + b.Size }

// progress is how far a file has been read.
type progress struct {
	Stamp stamp
	// Done means that the file was read to its end at Stamp.
	Done bool `json:",omitempty"`
	// Waiting is the line at which it ends in mid-document, or 0.
	Waiting int `json:",omitempty"`
	// Unsure means that it grew, and only its last block was compared.
	Unsure bool `json:",omitempty"`
	// Array means that it is named as JSON Lines, but starts with a bracket.
	Array bool `json:",omitempty"`
}

type file struct {
	name       string // from the root, with slashes
	path       string
	collection string
	order      string
	format     format
	progress
	blocks []block

	// What one pass does with the file.
	changed bool   // it needs an edit
	unread  bool   // it needs cutting
	torn    bool   // a broken value in it may have swallowed others
	kept    int    // the blocks that stay from the last pass
	regrown *block // a small last block, which the first new one takes in
	resume  int64  // where new text starts
	saved   int    // the blocks that the last checkpoint has
}

func newFile(fullPath, name string) *file {
	stem, format := splitName(name)
	return &file{name: name, path: fullPath, collection: path.Base(stem), order: orderKey(stem), format: cmp.Or(format, formatLines)}
}

// byLines reports whether the file is JSON Lines, the one format in which reading can resume.
func (f *file) byLines() bool { return f.format == formatLines && !f.Array }

func (f *file) modified() time.Time { return time.Unix(0, f.Stamp.Modified).UTC() }

func (f *file) isNew(b *block, r *record) bool { return b.Offset+int64(r.start) >= f.resume }

// pieces returns the blocks from an index on.
func (f *file) pieces(dst []piece, from int) []piece {
	for i := from; i < len(f.blocks); i++ {
		dst = append(dst, piece{file: f, block: f.blocks[i], index: i})
	}
	return dst
}

// checkpoint is a view of the folder, given as edits to its parent's, or to an empty one if Parent is 0.
type checkpoint struct {
	Parent uint64 `json:",omitempty"`
	Era    uint64 `json:",omitempty"`
	// Last is the serial number up to which blocks are either delivered or superseded.
	Last  uint64
	Edits []edit
}

// edit keeps some of a file's blocks and adds others.
type edit struct {
	Name []byte // which need not be UTF-8
	progress
	Keep   int     `json:",omitempty"`
	Blocks []block `json:",omitempty"`
}

// view is the folder as it was delivered up to a checkpoint.
type view struct {
	serial, era, last uint64
	files             map[string]*file
	// chain is the cost of reading the checkpoints since the last one without a parent.
	chain int
}

func (v *view) apply(serial uint64, c *checkpoint) error {
	if c.Parent == 0 {
		v.files, v.chain = map[string]*file{}, 0
	} else {
		v.chain += c.cost()
	}
	for _, e := range c.Edits {
		f := v.files[string(e.Name)]
		if f == nil {
			f = newFile("", string(e.Name))
			v.files[f.name] = f
		}
		if e.Keep < 0 || e.Keep > len(f.blocks) {
			return etl.Permanent(errDamagedState)
		}
		if e.Keep < len(f.blocks) {
			f.blocks = slices.Clip(f.blocks[:e.Keep]) // a pass shares the old ones
		}
		f.progress, f.blocks = e.progress, append(f.blocks, e.Blocks...)
	}
	v.serial, v.era, v.last = serial, c.Era, c.Last
	return nil
}

func (c *checkpoint) cost() int {
	cost := 4
	for _, e := range c.Edits {
		cost += 1 + len(e.Blocks)
	}
	return cost
}

// whole returns the view as a checkpoint without a parent.
func (v *view) whole() *checkpoint {
	c := &checkpoint{Era: v.era, Last: v.last}
	for _, f := range v.sorted() {
		c.Edits = append(c.Edits, edit{Name: []byte(f.name), progress: f.progress, Blocks: f.blocks})
	}
	return c
}

func (v *view) size() (size int) {
	for _, f := range v.files {
		size += 1 + len(f.blocks)
	}
	return size
}

func (v *view) sorted() []*file {
	files := slices.Collect(maps.Values(v.files))
	sortFiles(files)
	return files
}

func loadView(ctx context.Context, store kv.Store, serial uint64) (*view, error) {
	var chain []*checkpoint
	for at := serial; len(chain) == 0 || at != 0; at = chain[len(chain)-1].Parent {
		c := new(checkpoint)
		if found, err := kv.GetJSON(ctx, store, kv.Key(pointPrefix, at), c); err != nil {
			return nil, err
		} else if !found || c.Parent >= at {
			return nil, fmt.Errorf("the file source's state does not know the position: %w", etl.ErrHistoryLost)
		}
		chain = append(chain, c)
	}
	v := new(view)
	for _, c := range slices.Backward(chain) {
		if err := v.apply(serial, c); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func loadRecords(ctx context.Context, store kv.Store, dst []record, b *block) ([]record, error) {
	blob, err := store.Get(ctx, kv.Key(recordsPrefix, b.Serial))
	if err != nil {
		return nil, err
	}
	records, err := decodeRecords(dst[:0], blob)
	if err == nil && len(records) != b.Count {
		return nil, errDamagedState
	}
	return records, err
}

// collect removes what is older than a checkpoint without a parent, and not part of it.
func collect(ctx context.Context, store kv.Store, serial uint64) error {
	v, err := loadView(ctx, store, serial)
	if err != nil {
		return err
	}
	live := map[uint64]bool{}
	for _, f := range v.files {
		for i := range f.blocks {
			live[f.blocks[i].Serial] = true
		}
	}
	removals := map[string][]byte{}
	for prefix, end := range map[string]uint64{pointPrefix: serial, recordsPrefix: v.last + 1} {
		err := store.Scan(ctx, prefix, kv.Key(prefix, end), func(key string, _ []byte) bool {
			if !live[kv.Number(key)] {
				removals[key] = nil
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	if len(removals) == 0 {
		return nil
	}
	return store.Apply(ctx, removals)
}

// position is a kind and two numbers, in 17 bytes that sort like them.
//
// On the main feed, order is the time at which the last complete pass listed the
// folder, and check is a checkpoint's serial number. On a rescan, order counts the
// blocks that were listed, and check is a hash of them.
type position struct {
	kind         byte
	order, check uint64
}

const (
	mainFeed   = 1
	rescanFeed = 2
)

func (p position) encode() etl.Position {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{p.kind}, p.order), p.check)
}

func decodePosition(b etl.Position, kind byte) (position, error) {
	if len(b) != 17 || b[0] != kind {
		return position{}, fmt.Errorf("the position is not one of the file source: %w", etl.ErrHistoryLost)
	}
	return position{kind, binary.BigEndian.Uint64(b[1:]), binary.BigEndian.Uint64(b[9:])}, nil
}
