// Package partition builds partition keys for [etl.Output.Write], and converts
// between keys and Hive-style folder paths such as year=2024/month=3.
package partition

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/etl/etl"
)

const (
	// DefaultKey names the key that [By] makes.
	DefaultKey = "_partition"
	// Null stands for a null value in a path.
	Null = "__HIVE_DEFAULT_PARTITION__"

	// File systems limit a name to 255 bytes. S3 limits a key to 1,024, which
	// also has to hold a prefix, the table and the file.
	maxFolder, maxPath = 255, 640
	// special holds what means something to a path, a glob, a URL or Windows.
	special = "\"#%'*/:<=>?[\\]^{|}\x7f"
)

// By partitions by one value, like a script's partitionBy(value). For keys with
// names of your own, pass a slice of [etl.Field].
func By(v etl.Value) []etl.Field { return []etl.Field{etl.F(DefaultKey, v)} }

// Month returns the keys year and month of t in UTC.
func Month(t time.Time) []etl.Field {
	keys := date(t)
	return keys[:2:2]
}

// Day returns the keys year, month and day of t in UTC.
func Day(t time.Time) []etl.Field {
	keys := date(t)
	return keys[:]
}

// date returns an array, so that Month and Day are inlined and their results stay on the caller's stack.
func date(t time.Time) [3]etl.Field {
	year, month, day := t.UTC().Date()
	return [...]etl.Field{
		etl.F("year", etl.Int(int64(year))), etl.F("month", etl.Int(int64(month))), etl.F("day", etl.Int(int64(day))),
	}
}

// Path returns the folders for keys, separated by slashes, and "" for no keys.
//
// A timestamp is written as yyyy-MM-dd-HH-mm in UTC, null and NaN as [Null], and
// any other value as its text, percent-escaped where a file system or a reader would
// mistake it. Path fails if a key's name would need escaping, if text is not UTF-8,
// if a number is infinite, or if a folder's name exceeds 255 bytes or the whole path 640.
func Path(keys []etl.Field) (string, error) {
	var path []byte
	for i, key := range keys {
		if err := checkName(key.Name); err != nil {
			return "", err
		}
		if i > 0 {
			path = append(path, '/')
		}
		start := len(path)
		path = append(append(path, key.Name...), '=')
		// NaN or Infinity in one folder's name would make readers take the key for text in all.
		kind := key.Value.Kind()
		float := kind == etl.KindFloat64 || kind == etl.KindFloat32
		switch {
		case kind == etl.KindNull || float && math.IsNaN(key.Value.Float()):
			path = append(path, Null...)
		case float && math.IsInf(key.Value.Float(), 0):
			return "", fmt.Errorf("the value of partition key %q is infinite", key.Name)
		case kind == etl.KindTimestamp:
			path = key.Value.Time().AppendFormat(path, "2006-01-02-15-04")
		default:
			text := key.Value.String()
			if !utf8.ValidString(text) {
				return "", fmt.Errorf("the value of partition key %q is not valid UTF-8", key.Name)
			}
			path = appendEscaped(path, text[:min(len(text), maxFolder)])
		}
		if len(path)-start > maxFolder || len(path) > maxPath {
			return "", fmt.Errorf("partition key %.40q is too long: the limit is %d bytes for a folder's name, once escaped, and %d for all keys",
				key.Name, maxFolder, maxPath)
		}
	}
	return string(path), nil
}

func isSpecial(r rune) bool { return r < ' ' || strings.ContainsRune(special, r) }

// Readers do not agree on decoding a key's name, so it has to do without escapes.
func checkName(name string) error {
	if name == "" || name[0] == '.' || !utf8.ValidString(name) || strings.ContainsFunc(name, isSpecial) {
		return fmt.Errorf("%.40q cannot name a partition key: it must not be empty, start with a dot, or hold a control character or any of %s",
			name, special[:len(special)-1])
	}
	return nil
}

func appendEscaped(dst []byte, text string) []byte {
	for i := range len(text) {
		c := text[i]
		if isSpecial(rune(c)) ||
			i == 0 && (strings.EqualFold(text, "null") || text == Null) ||
			i == len(text)-1 && (c == '.' || c == ' ') || // Windows drops these
			strings.EqualFold(text[i:], ".parquet") { // a glob would take the folder for a file
			dst = fmt.Appendf(dst, "%%%02X", c)
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

// Parse reads a path such as [Path] returns. A path records no types, so each value is a string or null.
func Parse(path string) ([]etl.Field, error) {
	if path == "" {
		return nil, nil
	}
	var keys []etl.Field
	for folder := range strings.SplitSeq(path, "/") {
		name, escaped, ok := strings.Cut(folder, "=")
		if !ok {
			return nil, fmt.Errorf("the folder %.40q is not of the form key=value", folder)
		}
		text, err := url.PathUnescape(escaped)
		if err = errors.Join(err, checkName(name)); err != nil {
			return nil, fmt.Errorf("the folder %.40q: %w", folder, err)
		}
		key := etl.F(name, etl.String(text))
		if escaped == Null {
			key.Value = etl.Value{}
		}
		keys = append(keys, key)
	}
	return keys, nil
}
