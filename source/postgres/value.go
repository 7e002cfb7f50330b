package postgres

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"unsafe"

	"github.com/etl/etl/internal/tape"
)

// kind says how a type's text form becomes JSON.
type kind uint8

const (
	kindText kind = iota
	kindEnum
	kindMoney
	kindBool
	kindNumber
	kindJSON
	kindBytes
	kindDate
	kindTimestamp
	kindTimestampTZ
)

// codec turns the values of one type, as a session with pinSettings prints
// them, into JSON. Snapshot, stream and lookups all use it, so that one version
// of a row always has the same bytes.
type codec struct {
	kind kind
	// oid is the type, or a domain's base type.
	oid uint32
	// modifier and dimensions are those that a domain gives its base type, or -1 and 0.
	modifier   int32
	dimensions int
	// scale is the number of digits that money has after the point.
	scale int
	// element is set for an array, whose items are separated by delimiter.
	element   *codec
	delimiter byte
}

// append appends value, which is nil for NULL.
func (c *codec) append(dst, value []byte) []byte {
	switch {
	case value == nil:
		return append(dst, "null"...)
	case c.element != nil:
		return c.appendArray(dst, value)
	case len(value) == 0:
		return append(dst, `""`...)
	}
	switch c.kind {
	case kindNumber:
		if last := value[len(value)-1]; last <= '9' { // not NaN or Infinity
			return append(dst, value...)
		}
	case kindMoney:
		return appendMoney(dst, value, c.scale)
	case kindJSON:
		return append(dst, value...)
	case kindBool:
		if value[0] == 't' {
			return append(dst, "true"...)
		}
		return append(dst, "false"...)
	case kindBytes:
		if raw, err := hex.AppendDecode(nil, bytes.TrimPrefix(value, []byte(`\x`))); err == nil {
			return append(base64.StdEncoding.AppendEncode(append(dst, '"'), raw), '"')
		}
	case kindDate, kindTimestamp, kindTimestampTZ:
		if value[len(value)-1] == 'y' {
			return append(dst, endOfTime(c.kind, value[0] == '-')...)
		}
		return append(c.appendTime(append(dst, '"'), value), '"')
	default:
	}
	return appendString(dst, value)
}

// appendMoney turns an amount into a number. Every locale prints all its digits in
// order, and differs only in what it puts around and between them.
func appendMoney(dst, text []byte, scale int) []byte {
	if bytes.ContainsAny(text, "-(−") {
		dst = append(dst, '-')
	}
	start := len(dst)
	for _, c := range text {
		if '0' <= c && c <= '9' {
			dst = append(dst, c)
		}
	}
	if scale == 0 || len(dst)-start <= scale {
		return dst
	}
	return slices.Insert(dst, len(dst)-scale, '.')
}

// appendTime appends a date or timestamp in ISO 8601. That counts 1 BC as the
// year 0, and gives a year outside 0 to 9999 a sign and at least six digits.
func (c *codec) appendTime(dst, value []byte) []byte {
	value, bc := bytes.CutSuffix(value, []byte(" BC"))
	digits := max(bytes.IndexByte(value, '-'), 0)
	if bc || digits > 4 {
		year, _ := strconv.Atoi(view(value[:digits]))
		if bc {
			year = 1 - year
		}
		if year == 0 {
			dst = append(dst, "0000"...)
		} else {
			dst = fmt.Appendf(dst, "%+07d", year)
		}
	} else {
		dst = append(dst, value[:digits]...)
	}
	start := len(dst)
	dst = append(dst, value[digits:]...)
	if space := start + len("-01-02"); space < len(dst) {
		dst[space] = 'T'
	}
	if local, zoned := bytes.CutSuffix(dst, []byte("+00")); zoned && c.kind == kindTimestampTZ {
		dst = append(local, 'Z')
	}
	return dst
}

// endOfTime stands in for infinity: it sorts the same, and every reader can hold it.
func endOfTime(k kind, negative bool) string {
	if negative {
		return [...]string{`"0001-01-01"`, `"0001-01-01T00:00:00"`, `"0001-01-01T00:00:00Z"`}[k-kindDate]
	}
	return [...]string{`"9999-12-31"`, `"9999-12-31T23:59:59.999999"`, `"9999-12-31T23:59:59.999999Z"`}[k-kindDate]
}

// rewritesKey reports whether appendKey may differ from PostgreSQL's text.
func (c *codec) rewritesKey() bool { return c.kind == kindTimestamp || c.kind == kindTimestampTZ }

// appendKey appends value as it stands in an id: as PostgreSQL prints it, but
// with timestamps of the years 1 to 9999 in ISO 8601.
func (c *codec) appendKey(dst, value []byte) []byte {
	if !c.rewritesKey() || len(value) < len("2006-01-02 15:04:05") || value[10] != ' ' || value[len(value)-1] == 'C' {
		return append(dst, value...)
	}
	return c.appendTime(dst, value)
}

// appendArray turns {{1,NULL},{"a b",c}} into nested JSON arrays. Bounds, as in [0:1]={..}, are dropped.
func (c *codec) appendArray(dst, text []byte) []byte {
	c.splitArray(text,
		func(punctuation byte) { dst = append(dst, punctuation) },
		func(item []byte) { dst = c.element.append(dst, item) })
	return dst
}

// splitArray visits an array's items, nil for NULL, and between them the brackets and commas that JSON would have.
func (c *codec) splitArray(text []byte, punctuate func(byte), visit func(item []byte)) {
	var unescaped []byte
	for i := max(bytes.IndexByte(text, '{'), 0); i < len(text); i++ {
		switch text[i] {
		case '{':
			punctuate('[')
		case '}':
			punctuate(']')
		case c.delimiter:
			punctuate(',')
		case '"':
			if unescaped == nil {
				unescaped = make([]byte, 0, 64)
			}
			unescaped = unescaped[:0]
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' && i+1 < len(text) {
					i++
				}
				unescaped = append(unescaped, text[i])
			}
			visit(unescaped)
		default:
			start := i
			for i+1 < len(text) && text[i+1] != c.delimiter && text[i+1] != '}' {
				i++
			}
			item := text[start : i+1]
			if string(item) == "NULL" {
				item = nil
			}
			visit(item)
		}
	}
}

// scalarKind returns the kind of the type, or of an array's items.
func (c *codec) scalarKind() kind {
	if c.element != nil {
		return c.element.scalarKind()
	}
	return c.kind
}

// scalars visits a value, or each item if it is an array. It does not visit an array that is NULL.
func (c *codec) scalars(value []byte, visit func([]byte)) {
	if c.element == nil {
		visit(value)
		return
	}
	c.splitArray(value, func(byte) {}, func(item []byte) { c.element.scalars(item, visit) })
}

// appendString quotes text. Most needs no escape, and that it is UTF-8 is checked elsewhere.
func appendString(dst, text []byte) []byte {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	rest := text
	for ; len(rest) >= 8; rest = rest[8:] {
		w := binary.LittleEndian.Uint64(rest)
		if ((w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&^w&highs != 0 {
			return tape.AppendQuoted(dst, view(text))
		}
	}
	for _, c := range rest {
		if c < ' ' || c == '"' || c == '\\' {
			return tape.AppendQuoted(dst, view(text))
		}
	}
	return append(append(append(dst, '"'), text...), '"')
}

// view returns b as a string, which is valid for as long as b does not change.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
