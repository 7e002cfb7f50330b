package record

import (
	"strconv"

	"github.com/zeebo/xxh3"
)

// ContentHashDigits is the length of the hash that the id of a [Keyless] record starts with.
const ContentHashDigits = 20

// Span is the number of a file's records within which equal ones are counted. It bounds
// the memory for that. Each span counts on from a number that no earlier one can reach.
const Span = 1 << 18

// Occurrences tells apart the keyless records of one file that have the same content.
type Occurrences struct {
	// Records is the number of the file's records before the next one.
	Records int
	counts  map[uint64]int32 // in the present span
}

// Number appends to the id of each keyless record which occurrence of its content it is. The
// records must come in the file's order. Those that have their numbers already are only counted.
func (o *Occurrences) Number(records []Record) {
	for i := range records {
		if o.counts == nil || o.Records%Span == 0 {
			o.counts = map[uint64]int32{}
		}
		if r := &records[i]; r.Has(Keyless) && len(r.ID) >= ContentHashDigits {
			key := xxh3.HashString(r.ID[:ContentHashDigits])
			o.counts[key]++
			if len(r.ID) == ContentHashDigits {
				r.ID += "-" + strconv.Itoa(o.Records-o.Records%Span+int(o.counts[key]))
			}
		}
		o.Records++
	}
}
