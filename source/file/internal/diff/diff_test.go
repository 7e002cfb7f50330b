package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// store makes blocks from text such as "orders: 1=a -2", and gives equal texts one serial number.
type store struct {
	texts   []string
	records map[uint64][]record.Record
	reads   int
}

func (s *store) listing(rules identity.Rules, texts []string, old []string) (blocks []Block) {
	files := map[string]*identity.File{}
	for _, text := range texts {
		if !slices.Contains(s.texts, text) {
			s.texts = append(s.texts, text)
		}
		name, lines, _ := strings.Cut(text, ":")
		var records []record.Record
		for _, line := range strings.Fields(lines) {
			id, _, isPut := strings.Cut(strings.TrimPrefix(line, "-"), "=")
			r := record.Record{ID: id, Hash: xxh3.HashString(line), Flags: record.Local}
			if !isPut {
				r.Flags |= record.Deleted
			}
			records = append(records, r)
		}
		if files[name] == nil {
			files[name] = &identity.File{Name: name, Collection: strings.TrimRight(name, "12"), Rules: &rules, Reach: identity.ReachOwn}
			files[name].Read = rules.Reads(files[name].Collection)
		}
		b := Block{Block: &record.Block{Count: len(records), Contents: record.ContentsOf(records)}, File: files[name]}
		b.Serial = uint64(slices.Index(s.texts, text) + 1)
		if slices.Contains(old, text) {
			b.NewFrom = NothingNew
		}
		s.records[b.Serial], blocks = records, append(blocks, b)
	}
	return blocks
}

func input(rules identity.Rules, before, after []string) (*store, Input) {
	s := &store{records: map[uint64][]record.Record{}}
	in := Input{Before: s.listing(rules, before, before), After: s.listing(rules, after, before), Memory: 1 << 20}
	in.Records = func(dst []record.Record, b *record.Block) ([]record.Record, error) {
		s.reads++
		return append(dst, s.records[b.Serial]...), nil
	}
	return s, in
}

// describe lists a plan's marks, as the lines that they are on.
func (s *store) describe(plan *Plan, in Input) string {
	var words []string
	add := func(marks *Marks, prefix string) {
		lines := strings.Fields(s.texts[marks.Block.Serial-1])[1:]
		for i, action := range marks.Actions {
			for bit, suffix := range []string{"", "(id)", "(qualified)", "(recheck)"} {
				if action&(1<<bit) != 0 {
					words = append(words, prefix+lines[i]+suffix)
				}
			}
		}
	}
	for _, marks := range plan.Gone {
		add(marks, "gone:")
	}
	for _, b := range in.After {
		if marks := plan.Present[b.Serial]; marks != nil {
			add(marks, "")
		}
	}
	return strings.Join(words, " ")
}

func split(blocks string) []string {
	return slices.DeleteFunc(strings.Split(blocks, "|"), func(s string) bool { return s == "" })
}

func TestPlans(t *testing.T) {
	rules := identity.Rules{Collections: []string{"x"}}
	for _, c := range []struct {
		why, before, after, documents, aliases string
		rewrites                               bool
	}{
		{"each new line is sent", "x: 1=a", "x: 1=a|x: 1=b 1=a -2", "1=b 1=a -2", "", false},
		{"a later file wins", "x2: 1=a", "x1: 1=b 2=c|x2: 1=a", "2=c", "2=c(qualified)", false},
		{"an edit sends the last version", "x: 1=a 1=b 2=c", "x: 1=a 1=d 2=c", "1=d", "1=d(qualified)", true},
		{"text that has moved is no change", "x1: 1=a 1=b 2=c -2", "x2: 1=a 1=b 2=c -2 1=d", "1=d", "1=d(qualified)", false},
		{"an overridden version comes back", "x: 1=a|x: 1=b 2=c", "x: 1=a", "gone:2=c 1=a", "gone:2=c(qualified) 1=a(qualified)", true},
		{"what is not read is only announced", "y: 1=a 2=b", "y: 1=c", "", "gone:2=b(id) gone:2=b(qualified) 1=c(id) 1=c(qualified)", false},
		{"an id becomes ambiguous", "y: 1=a", "x: 1=b|y: 1=a", "1=b", "1=b(qualified) 1=a(recheck)", false},
		{"and stays so", "x: 1=b|y: 1=a", "x: 1=b|y: 1=c", "", "1=c(qualified)", false},
	} {
		for _, memory := range []int64{1, 1 << 20} {
			s, in := input(rules, split(c.before), split(c.after))
			in.Memory = memory
			var documents, aliases Plan
			if err := Documents(&documents, in); err != nil || s.describe(&documents, in) != c.documents || documents.Rewrites != c.rewrites {
				t.Errorf("%s: the documents are %q, Rewrites is %v, error %v", c.why, s.describe(&documents, in), documents.Rewrites, err)
			}
			if err := Aliases(&aliases, in); err != nil || s.describe(&aliases, in) != c.aliases {
				t.Errorf("%s: the aliases are %q, error %v", c.why, s.describe(&aliases, in), err)
			}
		}
	}
}

func TestOverlaps(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"", "x: 1=a|y: 1=b|z: 2=c", "[x y] false false"},
		{"", "x: 1=a -1|y: 1=b", "[] false false"},
		{"", "x: 1=a|y: -1 1=b", "[x y] false false"},
		{"x: 1=a|y: 1=b", "x: 1=a|y: 1=b|y: 1=c", "[] false false"},
		{"x: 1=a|y: 1=b", "x: 1=a|x: -1|y: 1=b", "[] true false"},
		{"", "x: n/1=a|y: n/1=b", "[] false true"},
	} {
		_, in := input(identity.Rules{}, split(c.before), split(c.after))
		found, err := Overlaps(in)
		if got := fmt.Sprint(slices.Sorted(maps.Keys(found.Gained)), found.Lost, found.Clash != nil); got != c.want || err != nil {
			t.Errorf("from %q to %q: got %s, want %s; error %v", c.before, c.after, got, c.want, err)
		}
	}
}

func TestUnrelatedBlocksAreNotRead(t *testing.T) {
	var before []string
	for i := range 100 {
		before = append(before, fmt.Sprintf("x: %d=a", i))
	}
	s, in := input(identity.Rules{}, before, append([]string{"x1: 7=b 200=c"}, before...))
	in.Unrelated = func(keys []uint64) (map[uint64]bool, error) {
		unrelated := map[uint64]bool{}
		for serial, records := range s.records {
			unrelated[serial] = !slices.Contains(keys, Key(records[0].ID))
		}
		return unrelated, nil
	}
	var plan Plan
	if err := Documents(&plan, in); err != nil || s.describe(&plan, in) != "200=c" || plan.Overridden != 1 || s.reads != 3 {
		t.Errorf("%q with %d overridden, in %d reads; error %v", s.describe(&plan, in), plan.Overridden, s.reads, err)
	}
}

func TestManyUpdatesOfOneIDTakeLittleMemory(t *testing.T) {
	log := "x:" + strings.Repeat(" 1=a", 1000) + " 1=b"
	s, in := input(identity.Rules{}, []string{log, "x: 1=c"}, []string{log})
	in.Memory = 1 << 10
	var plan Plan
	if err := Documents(&plan, in); err != nil || s.describe(&plan, in) != "1=b" || s.reads != 3 {
		t.Errorf("%q in %d reads; error %v", s.describe(&plan, in), s.reads, err)
	}
}
