package mongo

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl/internal/bsonjson"
)

// ID returns the id of the document that has the given _id, which is any value
// that the driver can marshal. No two documents share an id:
//
//	orders/65a1f0c2e4b0a1b2c3d4e5f6                an ObjectId
//	orders/42                                      a whole number of any type
//	orders/1-A                                     a string
//	orders/"42"                                    a string that reads like a number or ObjectId, or starts with " or {
//	orders/"3b241101-e2bb-4255-8caf-4136c566a962"  a binary UUID
//	orders/{"_id":{"shop":1,"no":2}}               anything else, in relaxed Extended JSON
//
// load() also finds a quoted key without its quotes.
func ID(collection string, id any) (string, error) {
	doc, err := bson.Marshal(bson.D{{Key: "_id", Value: id}})
	if err != nil {
		return "", fmt.Errorf("mongo: %w", err)
	}
	return string(appendKey([]byte(idPrefix(collection)), bsonjson.Field(doc, "_id"))), nil
}

// idPrefix escapes a name, so that an id's first slash ends it.
func idPrefix(collection string) string {
	return strings.ReplaceAll(strings.ReplaceAll(collection, "%", "%25"), "/", "%2F") + "/"
}

// splitID fails for text that cannot be a document's id.
func splitID(id string) (collection, rest string, ok bool) {
	escaped, rest, ok := strings.Cut(id, "/")
	collection, err := url.PathUnescape(escaped)
	return collection, rest, ok && err == nil && followable(collection) && idPrefix(collection) == id[:len(escaped)+1]
}

// key is an _id: its BSON type in one byte, then its value.
type key []byte

// maxKeyBytes keeps a query for keysPerQuery keys within the size of a command.
const (
	maxKeyBytes  = 16 << 10
	keysPerQuery = 500
)

func keyOf(v bson.RawValue) key { return append(key{byte(v.Type)}, v.Value...) }

func (k key) value() bson.RawValue { return bson.RawValue{Type: bson.Type(k[0]), Value: k[1:]} }

// text returns the part of a document's id that follows the collection.
func (k key) text() string { return string(appendKey(nil, k.value())) }

// whole reports whether k is exactly one value.
func (k key) whole() bool { return len(k) > 0 && bsonjson.Size(bson.Type(k[0]), k[1:]) == len(k)-1 }

// queryable reports whether k can be an _id, and means only itself in a query.
func (k key) queryable() bool {
	if len(k) > maxKeyBytes || !k.whole() {
		return false
	}
	// The server refuses a whole query for one value that is malformed or too deep.
	const maxKeyDepth = 100
	if _, err := bsonjson.AppendValue(nil, k.value(), bsonjson.MaxNesting-maxKeyDepth); err != nil {
		return false
	}
	switch v := k.value(); v.Type {
	case bson.TypeRegex, bson.TypeArray, bson.TypeUndefined:
		return false
	case bson.TypeEmbeddedDocument:
		// A field that starts with $ is an operator, except in a DBRef.
		e := bsonjson.Walk(v.Value)
		return !e.Next() || !bytes.HasPrefix(e.Name(), []byte("$")) || string(e.Name()) == "$ref" && e.Next() && string(e.Name()) == "$id"
	default:
		return true
	}
}

// bytesPrefix starts the key of an _id that no JSON can spell, such as a string that is not UTF-8.
const bytesPrefix = `{"bson":"`

func appendKey(dst []byte, id bson.RawValue) []byte {
	if id.Type == bson.TypeObjectID {
		return hex.AppendEncode(dst, id.Value)
	}
	if n, ok := wholeNumber(id); ok {
		return strconv.AppendInt(dst, n, 10)
	}
	if s := bsonjson.Text(id); id.Type == bson.TypeString && utf8.ValidString(s) {
		if isHex(s, 24) || isInteger(s) || strings.HasPrefix(s, `"`) || strings.HasPrefix(s, "{") {
			return append(append(append(dst, '"'), s...), '"')
		}
		return append(dst, s...)
	}
	if id.Type == bson.TypeBinary && bsonjson.IsUUID(id.Value[4], id.Value[5:]) {
		return bsonjson.AppendBinary(dst, id.Value[4], id.Value[5:])
	}
	if spelled, ok := spell(id); ok {
		return append(dst, spelled...)
	}
	return append(hex.AppendEncode(append(dst, bytesPrefix...), keyOf(id)), `"}`...)
}

// spell returns {"_id": id} in Extended JSON, if that loses nothing.
func spell(id bson.RawValue) ([]byte, bool) {
	spelled, err := bson.MarshalExtJSON(bson.D{{Key: "_id", Value: id}}, false, false)
	if err != nil || !utf8.Valid(spelled) || bytes.Contains(spelled, []byte(`\ufffd`)) {
		return nil, false
	}
	if !bytes.Contains(spelled, []byte(`"$`)) {
		return spelled, true
	}
	// Some rare values do not survive their wrappers.
	var doc bson.Raw
	if bson.UnmarshalExtJSON(spelled, false, &doc) != nil {
		return nil, false
	}
	back := bsonjson.Field(doc, "_id")
	got, _ := bsonjson.AppendValue(nil, back, 0)
	want, _ := bsonjson.AppendValue(nil, id, 0)
	return spelled, back.Type == id.Type && bytes.Equal(got, want)
}

// wholeNumber gives all numeric types one key, since 1 and 1.0 are the same _id.
func wholeNumber(v bson.RawValue) (int64, bool) {
	switch v.Type {
	case bson.TypeInt32, bson.TypeInt64:
		return v.AsInt64(), true
	case bson.TypeDouble:
		f := v.Double()
		return int64(f), f == math.Trunc(f) && f >= -1<<63 && f < 1<<63
	case bson.TypeDecimal128:
		if r, ok := new(big.Rat).SetString(v.Decimal128().String()); ok && r.IsInt() {
			return r.Num().Int64(), r.Num().IsInt64()
		}
	default:
	}
	return 0, false
}

func isHex(s string, n int) bool { return len(s) == n && strings.Trim(s, "0123456789abcdef") == "" }

// isInteger reports whether s is how wholeNumber's results are written.
func isInteger(s string) bool {
	digits := strings.TrimPrefix(s, "-")
	if digits == "" || len(digits) > 19 || strings.Trim(digits, "0123456789") != "" || digits[0] == '0' && s != "0" {
		return false
	}
	_, err := strconv.ParseInt(s, 10, 64)
	return err == nil
}

func uuidBytes(s string) ([]byte, bool) {
	b, err := hex.DecodeString(strings.ReplaceAll(s, "-", ""))
	return b, err == nil && len(b) == 16 && string(bsonjson.AppendBinary(nil, bson.TypeBinaryUUID, b)) == `"`+s+`"`
}

// keyOfID returns the _id that a document's id stands for, or nil.
func keyOfID(id string) key {
	_, rest, _ := strings.Cut(id, "/")
	return parseKey(rest)
}

// parseKey is the inverse of appendKey. It returns nil for text that is not a key.
func parseKey(s string) key {
	var k key
	switch {
	case isHex(s, 24):
		k, _ = hex.AppendDecode(key{byte(bson.TypeObjectID)}, []byte(s))
	case isInteger(s):
		n, _ := strconv.ParseInt(s, 10, 64)
		k = binary.LittleEndian.AppendUint64(key{byte(bson.TypeInt64)}, uint64(n))
	case len(s) > 8*maxKeyBytes:
	case strings.HasPrefix(s, bytesPrefix):
		k, _ = hex.DecodeString(strings.TrimSuffix(s[len(bytesPrefix):], `"}`))
	case strings.HasPrefix(s, "{"):
		var doc bson.Raw
		if bson.UnmarshalExtJSON([]byte(s), false, &doc) == nil {
			k = keyOf(bsonjson.Field(doc, "_id"))
		}
	case !strings.HasPrefix(s, `"`):
		k = stringKey(s)
	default:
		inner := strings.TrimSuffix(s[1:], `"`)
		k = stringKey(inner)
		if b, ok := uuidBytes(inner); ok {
			k = append(key{byte(bson.TypeBinary), 16, 0, 0, 0, bson.TypeBinaryUUID}, b...)
		}
	}
	if !k.queryable() || k.text() != s {
		return nil
	}
	return k
}

func stringKey(s string) key {
	return append(append(binary.LittleEndian.AppendUint32(key{byte(bson.TypeString)}, uint32(len(s)+1)), s...), 0)
}
