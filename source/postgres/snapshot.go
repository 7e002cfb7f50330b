package postgres

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// snapshot says which transactions a reader sees: those before next that were not running.
type snapshot struct {
	next    uint64
	running []uint64
}

// parseSnapshot reads "xmin:xmax:running,running".
func parseSnapshot(text string) (snapshot, error) {
	var ids []uint64
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return snapshot{}, fmt.Errorf("read a snapshot: %w", err)
		}
		ids = append(ids, id)
	}
	if len(ids) < 2 {
		return snapshot{}, fmt.Errorf("%q is not a snapshot", text)
	}
	return snapshot{next: max(ids[0], ids[1]), running: ids[2:]}, nil
}

// sees takes a transaction id as the stream gives it, cut to 32 bits.
func (s snapshot) sees(xid uint32) bool {
	return s.next != 0 && int32(xid-uint32(s.next)) < 0 &&
		!slices.ContainsFunc(s.running, func(id uint64) bool { return uint32(id) == xid })
}

// condition returns SQL that holds for the row versions whose writer s sees.
// It is right only while transaction ids have never wrapped around, since a
// frozen row keeps its 32-bit xmin for ever.
func (s snapshot) condition() string {
	running := strings.ReplaceAll(strings.Trim(fmt.Sprint(s.running), "[]"), " ", ",")
	return fmt.Sprintf("xmin::text::int8 < %d AND xmin::text::int8 <> ALL ('{%s}')", s.next, running)
}
