package format

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/table/catalog"
	hive "github.com/etl/etl/partition"
)

// A partition key is a column of the table, which is partitioned by its identity.
//
// The engine knows a key's values only as the names of folders. So as in a Delta table, a
// key is a bool, long or date while all its values are spelled as one, and else a string.
// Each key has a field id set aside for each of the four, right after the id column's.
// When its type changes, only the manifests have to be written anew.

// keyKinds has string last. A schema with string keys then takes up all the ids that are set aside.
func keyKinds() []etl.Kind {
	return []etl.Kind{etl.KindBool, etl.KindInt64, etl.KindDate, etl.KindString}
}

const (
	firstKeyID = 2
	idsPerKey  = 4
)

func keyID(key int, kind etl.Kind) int {
	return firstKeyID + key*idsPerKey + slices.Index(keyKinds(), kind)
}

func isKeyID(id, keys int) bool { return id >= firstKeyID && id < firstKeyID+keys*idsPerKey }

// partitionFieldID returns the id that a key's value has in a manifest.
func partitionFieldID(keyID int) int { return iceberg.PartitionDataIDStart + keyID - firstKeyID }

// keyFields returns the keys as columns.
func keyFields(names []string, kinds []etl.Kind) []iceberg.NestedField {
	fields := make([]iceberg.NestedField, len(names))
	for i, name := range names {
		fields[i] = iceberg.NestedField{ID: keyID(i, kinds[i]), Name: catalog.IcebergName(name), Type: primitiveType(etl.Column{Kind: kinds[i]})}
	}
	return fields
}

// partitionSpec returns the spec that partitions a table by the given columns. It is one of the table's, or has the next id.
func partitionSpec(v *version, keys []iceberg.NestedField) iceberg.PartitionSpec {
	fields := make([]iceberg.PartitionField, len(keys))
	for i, key := range keys {
		fields[i] = iceberg.PartitionField{
			SourceIDs: []int{key.ID}, FieldID: partitionFieldID(key.ID), Name: avroName(key.Name), Transform: iceberg.IdentityTransform{},
		}
	}
	id := 0
	for _, spec := range v.PartitionSpecs() {
		if spec.Equals(iceberg.NewPartitionSpecID(spec.ID(), fields...)) {
			return spec
		}
		id = max(id, spec.ID()+1)
	}
	return iceberg.NewPartitionSpecID(id, fields...)
}

// avroName escapes what Avro does not allow in a name, since a manifest has a field for each key.
func avroName(name string) string {
	var escaped strings.Builder
	for i, r := range name {
		if r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || i > 0 && '0' <= r && r <= '9' {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "_x%X", r)
		}
	}
	return escaped.String()
}

// partition holds a file's keys, each as a string or null.
type partition []etl.Value

// partitionOfFolder reads the keys from the name of a partition's folder, which is relative to the table.
func partitionOfFolder(folder string) (partition, error) {
	var p partition
	for part := range strings.SplitSeq(folder, "/") {
		_, escaped, ok := strings.Cut(part, "=")
		if !ok {
			continue // The table has no keys.
		}
		text, err := url.PathUnescape(escaped)
		if err != nil {
			return nil, err
		}
		if escaped == hive.Null {
			p = append(p, etl.Value{})
		} else {
			p = append(p, etl.String(text))
		}
	}
	return p, nil
}

func partitionOfFile(file string) (partition, error) { return partitionOfFolder(path.Dir(file)) }

// partitionOfEntry reads the keys from a manifest's entry. It reports false if another program has partitioned the file otherwise.
func partitionOfEntry(file iceberg.DataFile, spec *iceberg.PartitionSpec) (partition, bool) {
	values := file.Partition()
	p := make(partition, spec.NumFields())
	for i, field := range spec.Fields() {
		if (field.SourceID()-firstKeyID)/idsPerKey != i || field.Transform != (iceberg.IdentityTransform{}) {
			return nil, false
		}
		switch v := values[field.FieldID].(type) {
		case nil:
		case iceberg.Date:
			p[i] = etl.String(v.ToTime().Format(time.DateOnly))
		default:
			p[i] = etl.String(fmt.Sprint(v))
		}
	}
	return p, true
}

// String returns a text that is the same for the same keys, and only for them.
func (p partition) String() string {
	var text []byte
	for _, v := range p {
		if !v.IsNull() {
			text = strconv.AppendQuote(text, v.Text())
		}
		text = append(text, '/')
	}
	return string(text)
}

// keyToken returns a key's value in a kind that holds it.
func keyToken(v etl.Value, kind etl.Kind) pqfile.Token {
	var word int64
	switch {
	case v.IsNull():
		return pqfile.Token{}
	case kind == etl.KindString:
		return pqfile.Token{Kind: pqfile.TextToken, Text: v.Text()}
	case kind == etl.KindDate:
		word, _ = isotime.Days(v.Text())
	case kind == etl.KindInt64:
		word, _ = strconv.ParseInt(v.Text(), 10, 64)
	case v.Text() == "true":
		word = 1
	}
	return pqfile.Token{Kind: pqfile.WordToken, Word: uint64(word)}
}

// values returns the keys in their kinds, by their ids in a manifest.
func (p partition) values(kinds []etl.Kind) map[int]any {
	values := make(map[int]any, len(p))
	for i, v := range p {
		id, word := partitionFieldID(keyID(i, kinds[i])), int64(keyToken(v, kinds[i]).Word)
		switch {
		case v.IsNull():
			values[id] = nil
		case kinds[i] == etl.KindBool:
			values[id] = word == 1
		case kinds[i] == etl.KindInt64:
			values[id] = word
		case kinds[i] == etl.KindDate:
			values[id] = iceberg.Date(word)
		default:
			values[id] = v.Text()
		}
	}
	return values
}

func textKinds(keys int) []etl.Kind { return slices.Repeat([]etl.Kind{etl.KindString}, keys) }

// currentKeyKinds returns the kinds that a table's keys have now, which is string for a new table.
func currentKeyKinds(v *version, keys int) []etl.Kind {
	kinds := textKinds(keys)
	for _, field := range v.CurrentSchema().Fields() {
		if n := field.ID - firstKeyID; isKeyID(field.ID, keys) {
			kinds[n/idsPerKey] = keyKinds()[n%idsPerKey]
		}
	}
	return kinds
}

// nextKeyKinds returns the kinds that hold the keys of the files that stay, which have the current kinds, and the added keys.
func nextKeyKinds(current []etl.Kind, staying []*entry, added []partition) []etl.Kind {
	kinds := make([]etl.Kind, len(current))
	for i := range kinds {
		if slices.ContainsFunc(staying, func(e *entry) bool { return !e.partition[i].IsNull() }) {
			kinds[i] = current[i]
		}
		for _, p := range added {
			if !p[i].IsNull() {
				kinds[i] = delta.KeyKind(kinds[i], p[i].Text())
			}
		}
		kinds[i] = cmp.Or(kinds[i], current[i])
	}
	return kinds
}
