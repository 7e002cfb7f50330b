package postgres

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// Sessions ask the server for UTF-8. Where a value has no UTF-8 form, the server
// fails the whole statement; and a stream would fail for ever, since mending the
// row does not mend the WAL. So in a database that can hold such values, the
// source takes the bytes as they are stored, and makes a dead letter of the one row.

// noEncoding is the encoding of a database that stores whatever bytes it is given. They are taken for UTF-8.
const noEncoding = "SQL_ASCII"

// incompleteCharset returns the table of a single-byte encoding in which some
// bytes mean nothing, and nil for any other encoding. Only the stream is decoded by it.
func incompleteCharset(encoding string) *charmap.Charmap {
	return map[string]*charmap.Charmap{
		"WIN874": charmap.Windows874, "WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251,
		"WIN1252": charmap.Windows1252, "WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254,
		"WIN1255": charmap.Windows1255, "WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
		"LATIN3": charmap.ISO8859_3, "ISO_8859_6": charmap.ISO8859_6, "ISO_8859_7": charmap.ISO8859_7, "ISO_8859_8": charmap.ISO8859_8,
	}[encoding]
}

// toUTF8 decodes text. A byte that means nothing becomes one that is not valid in UTF-8 either.
func toUTF8(charset *charmap.Charmap, text []byte) []byte {
	decoded := make([]byte, 0, len(text))
	for _, b := range text {
		switch r := charset.DecodeByte(b); {
		case r != utf8.RuneError:
			decoded = utf8.AppendRune(decoded, r)
		case b < 0xA0 && strings.HasPrefix(charset.String(), "ISO"):
			decoded = utf8.AppendRune(decoded, rune(b)) // the table of an ISO encoding leaves out its control characters
		default:
			decoded = append(decoded, 0xFF)
		}
	}
	return decoded
}

// checkText fails if a row has a value that is not UTF-8.
func (l *layout) checkText(r row) error {
	for i, value := range r {
		if l.labels[i] != "" && !utf8.Valid(value) {
			return fmt.Errorf("column %q of table %s holds bytes that have no meaning as UTF-8 text; update the row", l.names[i], l.table.Name)
		}
	}
	return nil
}
