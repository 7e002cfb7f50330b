package pqfile

import (
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// node is a column, a struct's field or a list's item, as a Parquet schema has it.
//
// Parquet stores only the leaves of this tree, each as a column of its own. With every
// entry of a leaf come two numbers. Its definition level counts the optional and repeated
// steps on the way down to the leaf that are present, and so tells at which step a null or
// an empty list lies. Its repetition level tells which of the enclosing lists the entry
// continues, counted from the top, and is 0 at the start of a row.
type node struct {
	// Column is the type that was written, as far as the file tells.
	etl.Column
	fieldID  int32
	children []*node

	// defined is the definition level from which the node is not null. From one more, a list has items.
	defined int16
	// lists is the number of lists that enclose the node.
	lists int16
	// The node's leaves are the schema's columns from firstLeaf up to endLeaf.
	firstLeaf, endLeaf int
	// leaf is nil unless the node is one.
	leaf *schema.Column
}

// kindOther is that of a Parquet type that no column has, such as a map.
const kindOther = etl.Kind(math.MaxUint8)

// typeNote has the kinds that a format's [Options] hide, by the leaf's index. It goes into
// the footer, so that a column which was JSON, say, is not later widened as if it were text.
type typeNote map[int]etl.Kind

const typeNoteKey = "etl.types"

func (o Options) typeNote(columns []etl.Column) typeNote {
	note, leaves := typeNote{}, 0
	var add func([]etl.Column)
	add = func(columns []etl.Column) {
		for _, c := range columns {
			if isNested(c.Kind) {
				add(storedFields(c))
				continue
			}
			if o.Stored(c).Kind != c.Kind {
				note[leaves] = c.Kind
			}
			leaves++
		}
	}
	add(columns)
	return note
}

// String returns a text such as "2=json,5=null".
func (n typeNote) String() string {
	var entries []string
	for _, leaf := range slices.Sorted(maps.Keys(n)) {
		entries = append(entries, fmt.Sprintf("%d=%s", leaf, n[leaf]))
	}
	return strings.Join(entries, ",")
}

func parseTypeNote(text string) typeNote {
	note := typeNote{}
	for entry := range strings.SplitSeq(text, ",") {
		number, name, _ := strings.Cut(entry, "=")
		leaf, err := strconv.Atoi(number)
		for kind := range etl.KindList {
			if err == nil && kind.String() == name {
				note[leaf] = kind
			}
		}
	}
	return note
}

// nodesOf returns the top-level columns of any Parquet schema.
func nodesOf(s *schema.Schema, note typeNote) []*node {
	t := treeBuilder{schema: s, note: note}
	return t.fields(s.Root(), 0, 0)
}

type treeBuilder struct {
	schema *schema.Schema
	note   typeNote
	leaves int
}

func (t *treeBuilder) fields(group *schema.GroupNode, defined, lists int16) []*node {
	nodes := make([]*node, group.NumFields())
	for i := range nodes {
		field := group.Field(i)
		if field.RepetitionType() == parquet.Repetitions.Required {
			nodes[i] = t.node(field, defined, lists)
		} else {
			nodes[i] = t.node(field, defined+1, lists)
		}
		if field.RepetitionType() == parquet.Repetitions.Repeated {
			nodes[i].Kind = kindOther
		}
	}
	return nodes
}

func (t *treeBuilder) node(field schema.Node, defined, lists int16) *node {
	n := &node{fieldID: field.FieldID(), defined: defined, lists: lists, firstLeaf: t.leaves}
	group, isGroup := field.(*schema.GroupNode)
	switch {
	case !isGroup:
		n.leaf = t.schema.Column(t.leaves)
		n.Column = typeOf(n.leaf)
		if kind, ok := t.note[t.leaves]; ok {
			n.Column = etl.Column{Kind: kind}
		}
		t.leaves++
	case isList(group):
		n.Kind, n.children = etl.KindList, []*node{t.item(group.Field(0), defined+1, lists+1)}
	default:
		n.Kind, n.children = etl.KindStruct, t.fields(group, defined, lists)
		if len(n.children) == 0 || !group.LogicalType().IsNone() {
			n.Kind = kindOther
		}
	}
	n.Name, n.endLeaf = field.Name(), t.leaves
	for _, child := range n.children {
		n.Fields = append(n.Fields, child.Column)
	}
	if len(n.Fields) == 1 && n.Fields[0].Equal(etl.Column{Name: emptyField}) && n.Kind == etl.KindStruct {
		n.Fields = nil
	}
	return n
}

func isList(group *schema.GroupNode) bool {
	_, annotated := group.LogicalType().(schema.ListLogicalType)
	return annotated && group.NumFields() == 1 && group.Field(0).RepetitionType() == parquet.Repetitions.Repeated
}

// item takes a list's repeated field. In the older form of lists, which Spark writes on request, that is the item itself.
func (t *treeBuilder) item(repeated schema.Node, defined, lists int16) *node {
	group, isGroup := repeated.(*schema.GroupNode)
	if !isGroup || group.NumFields() != 1 || group.Name() == "array" || group.Name() == group.Parent().Name()+"_tuple" {
		return t.node(repeated, defined, lists)
	}
	return t.fields(group, defined, lists)[0]
}

// typeOf returns the type that a leaf's Parquet type stands for, without a name.
func typeOf(leaf *schema.Column) etl.Column {
	switch t := leaf.LogicalType().(type) {
	case schema.NullLogicalType:
		return etl.Column{}
	case schema.DecimalLogicalType:
		return etl.Column{Kind: etl.KindDecimal, Precision: int(t.Precision()), Scale: int(t.Scale())}
	case schema.IntLogicalType:
		doublings := etl.Kind(bits.TrailingZeros8(uint8(t.BitWidth() / 8)))
		if t.IsSigned() {
			return etl.Column{Kind: etl.KindInt8 + doublings}
		}
		return etl.Column{Kind: etl.KindUint8 + doublings}
	case schema.TimestampLogicalType:
		if t.IsAdjustedToUTC() {
			return etl.Column{Kind: etl.KindTimestamp}
		}
		return etl.Column{Kind: etl.KindLocalTimestamp}
	case schema.DateLogicalType:
		return etl.Column{Kind: etl.KindDate}
	case schema.StringLogicalType:
		return etl.Column{Kind: etl.KindString}
	case schema.JSONLogicalType:
		return etl.Column{Kind: etl.KindJSON}
	case schema.NoLogicalType:
		return etl.Column{Kind: plainKind(leaf.PhysicalType())}
	default:
		return etl.Column{Kind: kindOther}
	}
}

func plainKind(physical parquet.Type) etl.Kind {
	switch physical {
	case parquet.Types.Boolean:
		return etl.KindBool
	case parquet.Types.Int32:
		return etl.KindInt32
	case parquet.Types.Int64:
		return etl.KindInt64
	case parquet.Types.Int96:
		return etl.KindTimestamp
	case parquet.Types.Float:
		return etl.KindFloat32
	case parquet.Types.Double:
		return etl.KindFloat64
	default:
		return etl.KindBinary
	}
}

// storedAlike reports whether the leaves of one node could stand in for the other's, byte for byte.
func storedAlike(a, b *node) bool {
	if a.Name != b.Name || a.Kind != b.Kind || a.defined != b.defined || !slices.EqualFunc(a.children, b.children, storedAlike) {
		return false
	}
	return a.leaf == nil || a.leaf.PhysicalType() == b.leaf.PhysicalType() && a.leaf.LogicalType().Equals(b.leaf.LogicalType()) &&
		max(a.leaf.TypeLength(), 0) == max(b.leaf.TypeLength(), 0)
}

// counterpart returns the stored node that has the values of wanted[i], or nil. It goes by
// the field id where it can, since Iceberg's writers change names that are not identifiers.
func counterpart(stored, wanted []*node, i int) *node {
	want := wanted[i]
	if i < len(stored) && stored[i].Name == want.Name && (stored[i].fieldID == want.fieldID || stored[i].fieldID == noFieldID) {
		return stored[i]
	}
	var named, folded *node
	for _, s := range stored {
		switch {
		case s.fieldID == want.fieldID && s.fieldID > 0:
			return s
		case s.Name == want.Name:
			named = s
		case strings.EqualFold(s.Name, want.Name):
			folded = s
		}
	}
	if named != nil || folded == nil || slices.ContainsFunc(wanted, func(other *node) bool { return other.Name == folded.Name }) {
		return named
	}
	return folded
}
