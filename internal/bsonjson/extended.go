package bsonjson

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"unsafe"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

// Extended JSON spells a value that JSON has no type for as a wrapper, such as
// {"$date": "…"}. Each wrapper is turned into its BSON value, which is then written
// as that of a BSON document is. An object that only looks like one stays as it is.

func isWrapperKey(key string) bool {
	switch key {
	case "$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal", "$binary", "$uuid", "$timestamp",
		"$regularExpression", "$symbol", "$code", "$dbPointer", "$minKey", "$maxKey", "$undefined":
		return true
	}
	return false
}

// MayBeExtended reports whether a JSON text may have a wrapper. It is quick to say no.
func MayBeExtended(text []byte) bool {
	const longestKey = len(`$regularExpression"`)
	for at := 0; ; at++ {
		n := bytes.IndexByte(text[at:], '$')
		if n < 0 {
			return false
		}
		at += n
		key, _, _ := bytes.Cut(text[at:min(at+longestKey, len(text))], []byte{'"'})
		if at > 0 && text[at-1] == '"' && isWrapperKey(view(key)) {
			return true
		}
	}
}

// AppendExtended appends the plain JSON of a value in Extended JSON, canonical or
// relaxed, and reports whether it had a wrapper. If not, it is ordinary JSON and
// should be used as it was.
func (e *Encoder) AppendExtended(dst []byte, n tape.Node) (_ []byte, wrapped bool) {
	e.shape, e.wrapped = e.shape[:0], false
	dst = e.appendNode(dst, n)
	return dst, e.wrapped
}

// Schema returns the types of the document that AppendExtended has just written. It is nil if that was no document, but a wrapper.
func (e *Encoder) Schema() *etl.Schema {
	if etl.Kind(e.shape[0]) != etl.KindStruct {
		return nil
	}
	return e.schema()
}

func (e *Encoder) appendNode(dst []byte, n tape.Node) []byte {
	switch n.Kind() {
	case tape.Object, tape.Array:
		if written, ok := e.appendWrapper(dst, n); ok {
			e.wrapped = true
			return written
		}
		c := e.open(n.Kind() == tape.Array)
		for child := n.Children(); child.Next(); {
			var name string
			if !c.array {
				name = child.Key()
			}
			dst = e.beginChild(dst, &c, unsafe.Slice(unsafe.StringData(name), len(name)))
			dst = e.appendNode(dst, child.Node)
		}
		return e.close(dst, &c)
	case tape.Number:
		return e.appendNumber(dst, n)
	case tape.String:
		e.noteKind(etl.KindString)
	case tape.True, tape.False:
		e.noteKind(etl.KindBool)
	default:
		e.noteKind(etl.KindNull)
	}
	return append(dst, n.Raw()...)
}

// appendNumber types a relaxed number as the specification does. One that no BSON
// number of that type holds was not written by MongoDB, and keeps its digits.
func (e *Encoder) appendNumber(dst []byte, n tape.Node) []byte {
	whole, fits := n.Int()
	isDouble := strings.ContainsAny(n.Raw(), ".eE")
	switch {
	case isDouble && !n.Long():
		e.noteKind(etl.KindFloat64)
		return appendDouble(dst, n.Float())
	case isDouble || !fits:
		e.noteKind(etl.KindNull)
	case whole == int64(int32(whole)):
		e.noteKind(etl.KindInt32)
	default:
		e.noteKind(etl.KindInt64)
	}
	return append(dst, n.Raw()...)
}

// appendWrapper appends the value that n stands for, if it is a wrapper.
func (e *Encoder) appendWrapper(dst []byte, n tape.Node) ([]byte, bool) {
	first := n.Children()
	if n.Kind() != tape.Object || !first.Next() || !isWrapperKey(first.Key()) {
		return dst, false
	}
	t, value := unwrapCommon(e.unwrapped[:0], first.Node)
	if t == 0 || n.Len() > 1 {
		var doc bson.Raw
		if bson.UnmarshalExtJSON([]byte(`{"v":`+n.Raw()+"}"), false, &doc) != nil {
			return dst, false
		}
		found := Field(doc, "v")
		t, value = found.Type, found.Value
	}
	shapeBefore := len(e.shape)
	written, err := e.appendValue(dst, t, value, 0)
	if err != nil || t == bson.TypeEmbeddedDocument {
		e.shape = e.shape[:shapeBefore]
		return dst, false
	}
	return written, true
}

// unwrapCommon reads the usual forms of the wrappers that nearly every document has,
// many times faster than the driver's parser. It returns the type 0 for anything else.
func unwrapCommon(dst []byte, member tape.Node) (bson.Type, []byte) {
	text := member.Text()
	switch member.Key() {
	case "$oid":
		if value, err := hex.AppendDecode(dst, []byte(text)); err == nil && len(value) == 12 {
			return bson.TypeObjectID, value
		}
	case "$numberInt":
		if i, err := strconv.ParseInt(text, 10, 32); err == nil {
			return bson.TypeInt32, binary.LittleEndian.AppendUint32(dst, uint32(i))
		}
	case "$numberLong":
		if i, err := strconv.ParseInt(text, 10, 64); err == nil {
			return bson.TypeInt64, binary.LittleEndian.AppendUint64(dst, uint64(i))
		}
	case "$numberDouble":
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return bson.TypeDouble, binary.LittleEndian.AppendUint64(dst, math.Float64bits(f))
		}
	case "$date":
		if at, ok := isotime.Parse(text); ok {
			return bson.TypeDateTime, binary.LittleEndian.AppendUint64(dst, uint64(at.UnixMilli()))
		}
		if millis, err := strconv.ParseInt(member.Get("$numberLong").Text(), 10, 64); err == nil {
			return bson.TypeDateTime, binary.LittleEndian.AppendUint64(dst, uint64(millis))
		}
	}
	return 0, nil
}
