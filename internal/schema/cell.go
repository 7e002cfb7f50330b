package schema

import (
	"errors"
	"fmt"
	"math"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

// Cell is a value in the form of its column's type, which is not a list or a struct.
type Cell struct {
	// Word has a bool as 0 or 1, an integer, the bits of a float64 for both float
	// kinds, a date's days since 1970, or a timestamp's microseconds.
	Word uint64
	// Text has a string, JSON, binary data, or a decimal times ten to its scale, as a
	// big-endian two's complement of 16 bytes.
	Text string
}

// ErrNotUTF8 is the cause when a string or JSON column is given other bytes.
var ErrNotUTF8 = errors.New("the text is not valid UTF-8")

func errMisfit(v etl.Value, t *etl.Column) error {
	return fmt.Errorf("the %s %.40q does not fit %s", v.Kind(), v.Written(), t.Type())
}

// Cell returns a value that is not null as the given type. The value is one that
// [Caster.Accept] or [ValueOf] has returned for this type, or for one that has widened
// to it. The result is valid until the next call. The caller checks that text is UTF-8.
func (k *Caster) Cell(t *etl.Column, v etl.Value) (Cell, error) {
	var cell Cell
	ok := true
	switch t.Kind {
	case etl.KindString:
		cell.Text = v.Written()
	case etl.KindJSON:
		if v.Kind() == etl.KindString && !utf8.ValidString(v.Text()) {
			return cell, ErrNotUTF8
		}
		cell.Text = v.Text()
		if v.Kind() != etl.KindJSON {
			cell.Text = string(AppendJSON(nil, v))
		}
	case etl.KindFloat32, etl.KindFloat64:
		var f float64
		f, ok = nearestFloat(v, t.Kind)
		cell.Word = math.Float64bits(f)
	case etl.KindDecimal:
		n, isNumber := numberIn(v)
		if !isNumber || !n.fits(t) {
			return cell, errMisfit(v, t)
		}
		k.unscaled.set(n, t.Scale)
		cell.Text = k.unscaled.text()
	case etl.KindDate, etl.KindTimestamp, etl.KindLocalTimestamp:
		var word int64
		word, ok = timeAs(v, t.Kind)
		cell.Word = uint64(word)
	default:
		w, err := v.As(t.Kind)
		cell, ok = Cell{uint64(w.Int()), w.Text()}, err == nil
	}
	if !ok {
		return cell, errMisfit(v, t)
	}
	return cell, nil
}

func (u *unscaled) text() string { return unsafe.String(&u[0], len(u)) }

// bytesOf is for a reader that changes nothing.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// ValueOf is the reverse of [Caster.Cell]. It spells a value in the usual way, which need not be how it was first written.
func ValueOf(t *etl.Column, cell Cell) etl.Value {
	word := int64(cell.Word)
	switch t.Kind {
	case etl.KindBool:
		return etl.Bool(word != 0)
	case etl.KindUint64:
		return etl.Uint(cell.Word)
	case etl.KindFloat32:
		// This cannot fail for a value that a float32 holds.
		v, _ := etl.Float(math.Float64frombits(cell.Word)).As(t.Kind)
		return v
	case etl.KindFloat64:
		return etl.Float(math.Float64frombits(cell.Word))
	case etl.KindDecimal:
		return etl.Decimal(decimalDigits(cell.Text, t))
	case etl.KindDate:
		return etl.String(isotime.Format(time.Unix(word*secondsPerDay, 0).UTC(), isotime.Date))
	case etl.KindTimestamp:
		return etl.String(isotime.Format(time.UnixMicro(word).UTC(), isotime.Zoned))
	case etl.KindLocalTimestamp:
		return etl.String(isotime.Format(time.UnixMicro(word).UTC(), isotime.Local))
	case etl.KindString:
		return etl.String(cell.Text)
	case etl.KindBinary:
		return etl.Bytes(bytesOf(cell.Text))
	case etl.KindJSON:
		return etl.JSON(cell.Text)
	default:
		return etl.Int(word)
	}
}

// AppendJSON is [etl.Value.AppendJSON] without its losses: a number keeps its digits, and NaN and the infinities are strings.
func AppendJSON(dst []byte, v etl.Value) []byte {
	if !isNumber(v.Kind()) {
		return v.AppendJSON(dst)
	}
	text := v.Written()
	if _, ok := parseNumber(text); !ok {
		return tape.AppendQuoted(dst, text)
	}
	return append(dst, text...)
}

const secondsPerDay = 24 * 60 * 60

// timeAs returns the word of a date or a time as one of the three kinds that hold those.
func timeAs(v etl.Value, kind etl.Kind) (int64, bool) {
	switch v.Kind() {
	case etl.KindString:
		t, form := isotime.Read(v.Text())
		return timeWord(t, form, kind)
	case etl.KindDate, etl.KindTimestamp:
		return timeWord(v.Time(), isotime.Local, kind)
	default:
		return 0, false
	}
}

func timeWord(t time.Time, form isotime.Form, kind etl.Kind) (word int64, ok bool) {
	const maxSeconds = math.MaxInt64 / 1_000_000
	seconds := t.Unix()
	switch {
	case form == isotime.None:
		return 0, false
	case kind == etl.KindDate:
		days := seconds / secondsPerDay
		return days, seconds%secondsPerDay == 0 && t.Nanosecond() == 0 && days == int64(int32(days))
	case kind == etl.KindLocalTimestamp && form == isotime.Zoned:
		return 0, false
	}
	return t.UnixMicro(), -maxSeconds < seconds && seconds < maxSeconds
}

// Builder takes a list or a struct, depth first. A struct's fields come in its type's order.
type Builder interface {
	// Open and Close surround a list's items or a struct's fields.
	Open()
	Close()
	Null()
	// Word and Text take the part of a [Cell] that its type uses.
	Word(uint64)
	Text(string)
}

// Walk is [Caster.Cell] for any type. It hands the value to b.
func (k *Caster) Walk(t *etl.Column, v etl.Value, b Builder) error {
	if !isContainer(t.Kind) {
		return k.walkLeaf(t, v, b)
	}
	n := k.root
	k.root = tape.Node{}
	if n.Raw() == v.Text() {
		return k.walkNode(t, n, v.SourceType(), b)
	}
	n, err := k.parse(v.Text())
	if err != nil {
		return errMisfit(v, t)
	}
	return k.walkNode(t, n, v.SourceType(), b)
}

func (k *Caster) walkLeaf(t *etl.Column, v etl.Value, b Builder) error {
	cell, err := k.Cell(t, v)
	if t.Kind >= etl.KindDecimal && t.Kind <= etl.KindJSON {
		b.Text(cell.Text)
	} else {
		b.Word(cell.Word)
	}
	return err
}

func (k *Caster) walkNode(t *etl.Column, n tape.Node, source *etl.Column, b Builder) error {
	switch {
	case n.Kind() == tape.Null && hasJSONNull(source) && (t.Kind == etl.KindJSON || t.Kind == etl.KindString):
		b.Text("null")
		return nil
	case n.Kind() <= tape.Null:
		b.Null()
		return nil
	case t.Kind == etl.KindString && n.Kind() == tape.String:
		b.Text(n.Text())
		return nil
	case t.Kind == etl.KindFloat64 && n.Kind() == tape.Number:
		b.Word(math.Float64bits(n.Float()))
		return nil
	case !isContainer(t.Kind):
		if i, ok := n.Int(); ok && t.Kind == etl.KindInt64 {
			b.Word(uint64(i))
			return nil
		}
		return k.walkLeaf(t, etl.Node(n).Value(), b)
	}
	b.Open()
	err := k.eachMember(t, n, func(t *etl.Column, n tape.Node) error {
		return k.walkNode(t, n, statedMember(source, t.Name), b)
	})
	b.Close()
	return err
}

// eachMember visits a list's items, or a struct's fields in the type's order. It fails for a value of another shape.
func (k *Caster) eachMember(t *etl.Column, n tape.Node, visit func(*etl.Column, tape.Node) error) error {
	if t.Kind == etl.KindList && n.Kind() == tape.Array {
		items := n.Children()
		for items.Next() {
			if err := visit(&t.Fields[0], items.Node); err != nil {
				return err
			}
		}
		return nil
	}
	if t.Kind != etl.KindStruct || n.Kind() != tape.Object {
		return errMisfit(etl.Node(n).Value(), t)
	}
	base := len(k.slots)
	defer k.pop(base)
	if unknown := k.match(t.Fields, n); unknown != nil {
		return fmt.Errorf("%.200s has no field %.40q", t.Type(), unknown[0].name)
	}
	for i := range t.Fields {
		if err := visit(&t.Fields[i], k.slots[base+i]); err != nil {
			return fmt.Errorf("field %q: %w", t.Fields[i].Name, err)
		}
	}
	return nil
}
