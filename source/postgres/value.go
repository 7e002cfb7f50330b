package postgres

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"unsafe"

	"github.com/etl/etl/internal/tape"
)

// kind says how a type's text form becomes JSON.
type kind uint8

const (
	kindText kind = iota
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
		return append(c.appendKey(append(dst, '"'), value), '"')
	default:
	}
	return appendString(dst, value)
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
	start := len(dst)
	dst = append(dst, value...)
	if !c.rewritesKey() || len(value) < len("2006-01-02 15:04:05") || value[10] != ' ' || value[len(value)-1] == 'C' {
		return dst
	}
	dst[start+10] = 'T'
	if c.kind == kindTimestampTZ {
		dst = append(dst[:len(dst)-len("+00")], 'Z')
	}
	return dst
}

// appendArray turns {{1,NULL},{"a b",c}} into nested JSON arrays. Bounds, as in [0:1]={..}, are dropped.
func (c *codec) appendArray(dst, text []byte) []byte {
	var unescaped []byte
	for i := max(bytes.IndexByte(text, '{'), 0); i < len(text); i++ {
		switch text[i] {
		case '{':
			dst = append(dst, '[')
		case '}':
			dst = append(dst, ']')
		case c.delimiter:
			dst = append(dst, ',')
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
			dst = c.element.append(dst, unescaped)
		default:
			start := i
			for i+1 < len(text) && text[i+1] != c.delimiter && text[i+1] != '}' {
				i++
			}
			item := text[start : i+1]
			if string(item) == "NULL" {
				item = nil
			}
			dst = c.element.append(dst, item)
		}
	}
	return dst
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
