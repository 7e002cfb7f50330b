package diff

import (
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// Finding the groups that differ takes three steps. Blocks that both listings
// have are kept, and the rest are changed. An edit moves all the text after it but
// alters few records, so the changed blocks' records are summed into buckets by
// key, and only buckets whose sums differ go on. Their records are then gathered
// from all blocks and sorted by key; see gather.go.

// Key hashes an id. Ids that are equal but for case have the same key.
func Key(id string) uint64 { return docindex.Key(id) }

// keyOf goes by a record's place if it has no id, as its dead letter does.
func keyOf(b Block, r *record.Record) uint64 {
	if r.ID == "" {
		return xxh3.HashStringSeed(r.Place(b.File.Name, b.Block), uint64(r.Line))
	}
	return Key(r.ID)
}

// versionBytes is about the memory of a gathered record, with room for sorting.
const versionBytes = 104

type comparison struct {
	*Input
	inBefore   []int  // for each block of After, its index in Before, or -1 if it is changed
	keptBefore []bool // for each block of Before

	differs   []bool          // by bucket; nil if every key may
	unrelated map[uint64]bool // kept blocks that can be passed over
	records   []record.Record
}

func compare(in *Input) *comparison {
	c := &comparison{Input: in, inBefore: make([]int, len(in.After)), keptBefore: make([]bool, len(in.Before))}
	bySerial := make(map[uint64]int, len(in.Before))
	for i, b := range in.Before {
		bySerial[b.Serial] = i
	}
	for i, b := range in.After {
		c.inBefore[i] = -1
		if j, ok := bySerial[b.Serial]; ok && sameMeaning(in.Before[j], b.File) {
			c.inBefore[i], c.keptBefore[j] = j, true
		}
	}
	return c
}

// sameMeaning reports whether the rules make the same of a block if it is in another file.
func sameMeaning(b Block, other *identity.File) bool {
	const local = record.LocalDocuments | record.LocalDeletes | record.NoIDs
	return (b.File.Read == other.Read || !b.Contents.Has(local)) &&
		(b.File.Reach == other.Reach || !b.Contents.Has(record.LocalDeletes)) &&
		slices.Equal(b.File.Rules.Qualified, other.Rules.Qualified)
}

// Reinterprets reports whether the rules of After make something else of a block of Before, in a file that both have.
func Reinterprets(in Input) bool {
	files := map[string]*identity.File{}
	for _, b := range in.After {
		files[b.File.Name] = b.File
	}
	return slices.ContainsFunc(in.Before, func(b Block) bool { return files[b.File.Name] != nil && !sameMeaning(b, files[b.File.Name]) })
}

func withoutNewLines(blocks []Block) []Block {
	blocks = slices.Clone(blocks)
	for i := range blocks {
		blocks[i].NewFrom = NothingNew
	}
	return blocks
}

// eachRecord visits the records of a block, with their keys.
func (c *comparison) eachRecord(b Block, visit func(index int, r *record.Record, key uint64)) (err error) {
	c.records, err = c.Records(c.records[:0], b.Block)
	for i := range c.records {
		visit(i, &c.records[i], keyOf(b, &c.records[i]))
	}
	return err
}

// filter sets differs and unrelated. Both may let too much through, but never too little.
func (c *comparison) filter() error {
	var changed [2][]Block
	count, kept := 0, 0
	for i, b := range c.Before {
		if !c.keptBefore[i] {
			changed[0], count = append(changed[0], b), count+b.Count
		}
	}
	for i, b := range c.After {
		if c.inBefore[i] < 0 {
			changed[1], count = append(changed[1], b), count+b.Count
		} else {
			kept += b.Count
		}
	}
	// Spare buckets keep the records of kept blocks from being gathered for nothing.
	size := max(min(count+min(kept, 16*count), int(c.Memory/32)), 1)
	askIndex := c.Unrelated != nil && count <= kept/16 && int64(count) < c.Memory/versionBytes
	sums := [2][]uint64{make([]uint64, size), make([]uint64, size)}
	var keys []uint64
	for side, blocks := range changed {
		for _, b := range blocks {
			err := c.eachRecord(b, func(_ int, r *record.Record, key uint64) {
				sum := &sums[side][bucketOf(key, size)]
				*sum = fold(*sum+key, b.File.Version(r))
				if askIndex {
					keys = append(keys, key)
				}
			})
			if err != nil {
				return err
			}
		}
	}
	c.differs = make([]bool, size)
	for i := range c.differs {
		c.differs[i] = sums[0][i] != sums[1][i]
	}
	var err error
	if askIndex {
		slices.Sort(keys)
		c.unrelated, err = c.Unrelated(keys)
	}
	return err
}

// fold adds to a sum all that a replay can see of a version.
func fold(sum uint64, v identity.Version) uint64 {
	traits := uint64(v.Flags &^ record.SharesLine)
	if v.IsDelete() {
		traits |= uint64(v.File.Reach) << 8
	}
	if v.LookupOnly() {
		traits |= 1 << 16
	}
	if qualifier := v.Qualifier(); qualifier != "" {
		traits ^= xxh3.HashString(qualifier)
	}
	return xxh3.HashStringSeed(v.File.Name, sum*31+v.Hash+traits)
}

func bucketOf(key uint64, buckets int) uint64 {
	bucket, _ := bits.Mul64(key, uint64(buckets))
	return bucket
}

// eachGroup replays the groups that may differ, on both sides. The histories last only for the call.
func (c *comparison) eachGroup(visit func(before, after []identity.History)) error {
	if len(c.Before) > 0 {
		if err := c.filter(); err != nil || !slices.Contains(c.differs, true) {
			return err
		}
	}
	var replayers [2]identity.Replayer
	return c.gather(func(before, after []identity.Version) {
		visit(replayers[0].Replay(before), replayers[1].Replay(after))
	})
}
