// Package diff works out which changes take a task from one state of the folder to another.
//
// Its functions are pure. They take two listings of blocks and a way to read a
// block's records, and they touch neither the folder nor the task's state.
//
// Records can affect each other only if their ids are equal but for case. Such
// records are a group. The diff finds the groups that differ between the
// listings, replays each on both sides, and compares the documents that result.
// [Documents] plans the puts and deletes, [Aliases] the notices for lookups, and
// [Overlaps] finds the ids that collections share. A plan marks records, and
// the feed then reads the blocks that have marks.
package diff

import (
	"math"
	"slices"

	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// Block is a block in a listing.
type Block struct {
	*record.Block
	File *identity.File
	// NewFrom is the offset in the block from which its records are new lines.
	// The feed carries each new line, and otherwise only each document's last version.
	NewFrom int
}

// IsNew reports whether the block may have new lines.
func (b Block) IsNew() bool { return b.NewFrom != NothingNew }

// LookupOnly reports whether the block has nothing but documents that stay out of the feed.
func (b Block) LookupOnly() bool {
	return !b.File.Read && b.Contents&^(record.BareIDs|record.SlashIDs) == record.LocalDocuments
}

// NothingNew is the NewFrom of a block without new lines.
const NothingNew = math.MaxInt

// Input is two states of a folder, each as its blocks in order. Blocks with the same Serial have the same records.
type Input struct {
	Before, After []Block
	// Records appends a block's records to dst.
	Records func(dst []record.Record, b *record.Block) ([]record.Record, error)
	// Unrelated, if set, may return the serial numbers of blocks that have none of the given keys. See [Key].
	Unrelated func(keys []uint64) (map[uint64]bool, error)
	// Progress, if set, is called now and then while no records are read. Its error ends the diff.
	Progress func() error
	// Memory is about the most that the groups may take at a time.
	Memory int64
}

// Action says what the feed does with a record.
type Action uint8

const (
	// Send delivers a record as it is written or, if it has gone, a delete of its document.
	Send Action = 1 << iota
	// AliasID announces that a lookup of the record's own id now gives this record or, if it has gone, nothing.
	AliasID
	// AliasQualified announces the same of <collection>/<id>.
	AliasQualified
	// Recheck announces that whatever was loaded under the record's own id must be loaded again.
	Recheck
)

// Marks are the actions for one block.
type Marks struct {
	Block Block
	// Rank is the block's index in its listing.
	Rank    int
	Actions []Action // by record
	// Others are, by record, the documents that a delete removes besides the one that it names.
	Others map[int][]Document
}

// Document names a document.
type Document struct{ ID, Collection string }

// Plan is what the feed must deliver. It may gather the results of several diffs with one After.
type Plan struct {
	// Gone marks records of Before, and comes first.
	Gone []*Marks
	// Present marks records of After, by their block's serial number.
	Present map[uint64]*Marks
	// Rewrites means that the plan does more than deliver new lines. No state of
	// the folder then matches a part of it, so it must be committed as a whole.
	Rewrites bool
	// Sends counts the records that are marked with Send.
	Sends int
	// Overridden counts the new lines that lose to a later file, and Example names two such files.
	Overridden int
	Example    [2]string
}

// marker adds the marks of one diff to a plan.
type marker struct {
	plan *Plan
	in   *Input
	gone []*Marks // by block of Before
}

func newMarker(plan *Plan, in *Input) *marker {
	if plan.Present == nil {
		plan.Present = map[uint64]*Marks{}
	}
	return &marker{plan, in, make([]*Marks, len(in.Before))}
}

func (m *marker) markGone(v *identity.Version, action Action) {
	if m.gone[v.Block] == nil {
		b := m.in.Before[v.Block]
		m.gone[v.Block] = &Marks{Block: b, Rank: int(v.Block), Actions: make([]Action, b.Count)}
	}
	m.set(m.gone[v.Block], v, action)
}

func (m *marker) mark(v *identity.Version, action Action) *Marks {
	b := m.in.After[v.Block]
	marks := m.plan.Present[b.Serial]
	if marks == nil {
		marks = &Marks{Block: b, Rank: int(v.Block), Actions: make([]Action, b.Count)}
		m.plan.Present[b.Serial] = marks
	}
	m.set(marks, v, action)
	return marks
}

func (m *marker) set(marks *Marks, v *identity.Version, action Action) {
	if action&^marks.Actions[v.Index]&Send != 0 {
		m.plan.Sends++
	}
	marks.Actions[v.Index] |= action
}

func (m *marker) finish() {
	m.plan.Gone = append(m.plan.Gone, slices.DeleteFunc(m.gone, func(marks *Marks) bool { return marks == nil })...)
}

// sameText reports whether two versions make the same document. Nil stands for none.
func sameText(a, b *identity.Version) bool {
	if a == nil || b == nil {
		return a == b
	}
	// Rescans and refreshes pass over a held document, so it is delivered again when it is back.
	return a.Hash == b.Hash && a.Collection() == b.Collection() && a.Has(record.Held) == b.Has(record.Held)
}

// counterpart returns the history of the same document among others, or nil.
func counterpart(h *identity.History, others []identity.History) *identity.History {
	for i := range others {
		if others[i].Same(h) {
			return &others[i]
		}
	}
	return nil
}
