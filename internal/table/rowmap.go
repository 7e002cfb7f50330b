package table

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// rowMap gives the ids of a file's rows, as runs in order of position. A new file is one
// run, and each gap that a rewrite closes makes another. Rows that the index does not know have no id.
//
// In the state the runs are in order of id, on pages that lie under their last id. So
// finding a few rows reads a few pages, however large the file is.
type rowMap []rowRun

type rowRun struct {
	id             uint64
	position, rows uint32
}

func (r rowRun) end() uint64 { return r.id + uint64(r.rows) }

func (m rowMap) add(r rowRun) rowMap {
	last := len(m) - 1
	switch {
	case r.rows == 0:
		return m
	case last >= 0 && m[last].end() == r.id && m[last].position+m[last].rows == r.position:
		m[last].rows += r.rows
		return m
	}
	return append(m, r)
}

// addKept adds the rows of another file as they lie when it is copied to an offset, less those at the positions in drop.
func (m rowMap) addKept(from rowMap, drop *roaring.Bitmap, offset uint32) rowMap {
	gaps := drop.Iterator()
	var dropped uint32
	for _, r := range from {
		for gaps.HasNext() && gaps.PeekNext() < r.position+r.rows {
			if gap := gaps.Next(); gap >= r.position {
				before := gap - r.position
				m = m.add(rowRun{r.id, offset + r.position - dropped, before})
				r = rowRun{r.id + uint64(before) + 1, gap + 1, r.rows - before - 1}
			}
			dropped++
		}
		m = m.add(rowRun{r.id, offset + r.position - dropped, r.rows})
	}
	return m
}

func (m rowMap) sortByID() {
	slices.SortFunc(m, func(a, b rowRun) int { return cmp.Compare(a.id, b.id) })
}

// positions calls visit for each stretch of an extent's rows. m must be sorted by id.
func (m rowMap) positions(x extent, visit func(from, to uint64)) {
	at, _ := slices.BinarySearchFunc(m, x.first, func(r rowRun, id uint64) int { return cmp.Compare(r.end()-1, id) })
	for ; at < len(m) && m[at].id < x.end(); at++ {
		r := m[at]
		start := uint64(r.position)
		visit(start+max(x.first, r.id)-r.id, start+min(x.end(), r.end())-r.id)
	}
}

// addPositions is AddRange, which copies a whole part of the bitmap each time, unless the range is short.
func addPositions(b *roaring.Bitmap, from, to uint64) {
	const short = 64
	if to-from > short {
		b.AddRange(from, to)
		return
	}
	for position := from; position < to; position++ {
		b.Add(uint32(position))
	}
}

const rowPageBytes = 1000

// A run is stored as the step from the end of the one before to its id, and its length doubled.
// The low bit of that says that its position follows, as it does not lie right behind the one before.
func appendRun(page []byte, r, before rowRun) []byte {
	page = binary.AppendUvarint(page, r.id-before.end())
	if r.position == before.position+before.rows {
		return binary.AppendUvarint(page, uint64(r.rows)<<1)
	}
	return binary.AppendUvarint(binary.AppendUvarint(page, uint64(r.rows)<<1|1), uint64(r.position))
}

func (m rowMap) addPage(page []byte) (rowMap, error) {
	var r rowRun
	numbers := varints{data: page}
	for len(numbers.data) > 0 {
		r.id, r.position = r.end()+numbers.next(), r.position+r.rows
		rows := numbers.next()
		r.rows = uint32(rows >> 1)
		if rows&1 != 0 {
			r.position = uint32(numbers.next())
		}
		m = append(m, r)
	}
	if numbers.damaged {
		return nil, etl.Permanent(kv.Damaged("the positions of a file's rows cannot be read"))
	}
	return m, nil
}

// putRowMap replaces a file's map, which it sorts by id, and notes its bounds in the record.
func (s *state) putRowMap(ctx context.Context, partition uint64, f *fileRecord, m rowMap) error {
	if f.EndID != 0 {
		if err := kv.Clear(ctx, s, kv.Key(rowMapPrefix, partition, f.Number)); err != nil {
			return err
		}
	}
	if len(m) == 0 {
		return nil
	}
	m.sortByID()
	f.FirstID, f.EndID = m[0].id, m[len(m)-1].end()
	writes := map[string][]byte{}
	var page []byte
	var before rowRun
	for i, r := range m {
		page, before = appendRun(page, r, before), r
		if len(page) >= rowPageBytes || i == len(m)-1 {
			writes[kv.Key(rowMapPrefix, partition, f.Number, r.end()-1)] = page
			page, before = nil, rowRun{}
		}
	}
	return s.Apply(ctx, writes)
}

// rowPages decodes a file's pages from the one that would hold an id, or only that one.
func (s *state) rowPages(ctx context.Context, m rowMap, partition, file, id uint64, all bool) (rowMap, error) {
	var damage error
	err := s.Scan(ctx, kv.Key(rowMapPrefix, partition, file, id), kv.Key(rowMapPrefix, partition, file+1), func(_ string, page []byte) bool {
		m, damage = m.addPage(page)
		return all && damage == nil
	})
	return m, cmp.Or(damage, err)
}

// rowMap returns a file's whole map.
func (s *state) rowMap(ctx context.Context, partition, file uint64) (rowMap, error) {
	m, err := s.rowPages(ctx, nil, partition, file, 0, true)
	slices.SortFunc(m, func(a, b rowRun) int { return cmp.Compare(a.position, b.position) })
	return m, err
}

// locate adds to found the positions that some extents have in a file. They are sorted, and do not overlap.
func (s *state) locate(ctx context.Context, partition uint64, f fileRecord, extents []extent, found *roaring.Bitmap) (err error) {
	var page rowMap
	for from := f.FirstID; from < f.EndID; from = page[len(page)-1].end() {
		passed, _ := slices.BinarySearchFunc(extents, from, func(x extent, id uint64) int { return cmp.Compare(x.end()-1, id) })
		extents = extents[passed:]
		if len(extents) == 0 || extents[0].first >= f.EndID {
			return nil
		}
		if page, err = s.rowPages(ctx, page[:0], partition, f.Number, max(from, extents[0].first), false); err != nil {
			return err
		}
		if len(page) == 0 {
			return etl.Permanent(kv.Damaged("the positions of the rows of %s are missing", f.Name))
		}
		for _, x := range extents {
			if x.first >= page[len(page)-1].end() {
				break
			}
			page.positions(x, func(from, to uint64) { addPositions(found, from, to) })
		}
	}
	return nil
}
