// Package codec moves data between Go structs and the library's own forms: a
// [Decoder] fills a struct from parsed JSON, and an [Encoder] fills a row from
// a struct. Each compiles its type once into a plan of field offsets, so that
// the common types cost no reflection and no allocation per field.
package codec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/etl/etl"
)

// options is a parsed `etl` tag.
type options struct {
	name string
	// origin is "id", "collection" or "modified" on a field that is filled from the document's envelope.
	origin string
	// role is "partition" or "attribute" on a field that is one of a row's keys.
	role string
	// timeKind is KindDate or KindLocalTimestamp, if the tag asks for one of those.
	timeKind         etl.Kind
	nullZero, nested bool
	precision, scale int
}

// ofItems returns the options that a nested list hands down to its items.
func (o options) ofItems() options {
	return options{timeKind: o.timeKind, precision: o.precision, scale: o.scale, nested: true}
}

const maxPrecision = 38

func parseOptions(tag string) (options, error) {
	var o options
	o.name, tag, _ = strings.Cut(tag, ",")
	for tag != "" {
		var option string
		option, tag, _ = strings.Cut(tag, ",")
		if strings.HasPrefix(option, "decimal(") && !strings.HasSuffix(option, ")") {
			var scale string
			scale, tag, _ = strings.Cut(tag, ",")
			option += "," + strings.TrimSpace(scale)
		}
		option = strings.TrimSpace(option)
		switch {
		case o.origin == "" && (option == "id" || option == "collection" || option == "modified"):
			o.origin = option
		case o.role == "" && (option == "partition" || option == "attribute"):
			o.role = option
		case o.timeKind == etl.KindNull && option == "date":
			o.timeKind = etl.KindDate
		case o.timeKind == etl.KindNull && option == "local":
			o.timeKind = etl.KindLocalTimestamp
		case option == "nested":
			o.nested = true
		case option == "nullzero":
			o.nullZero = true
		case strings.HasPrefix(option, "decimal"):
			_, err := fmt.Sscanf(option+"\n", "decimal(%d,%d)\n", &o.precision, &o.scale)
			if err != nil || o.precision < 1 || o.precision > maxPrecision || o.scale < 0 || o.scale > o.precision {
				return o, fmt.Errorf("%q is not decimal(p,s) with 1 <= p <= %d and 0 <= s <= p", option, maxPrecision)
			}
		default:
			return o, fmt.Errorf("the etl tag has the unknown or conflicting option %q", option)
		}
	}
	return o, nil
}

// field is a field of a struct, or of a struct embedded in it.
type field struct {
	options
	goName string
	typ    reflect.Type
	// via lists the embedded pointers on the way; offset counts from the last of them.
	via    []hop
	offset uintptr
	depth  int
	tagged bool
	quoted bool // the json tag has ",string"
}

// A hop is an embedded pointer on the way to a field.
type hop struct {
	offset uintptr
	to     reflect.Type
}

// fieldsOf lists t's fields in order, with embedded structs flattened and their
// names settled by encoding/json's rules. For output, a name in the etl tag
// comes before one in the json tag, and a tie is an error, not a lost column.
func fieldsOf(t reflect.Type, output bool) ([]field, error) {
	all, err := collect(t, field{}, output, []reflect.Type{t})
	if err != nil {
		return nil, err
	}
	var visible []field
	for i, f := range all {
		hidden := false
		for j, g := range all {
			if i == j || !competes(f, g, output) {
				continue
			}
			if f.depth == g.depth && output {
				return nil, fmt.Errorf("%s: the fields %s and %s are both named %q", t, f.goName, g.goName, f.name)
			}
			// At the same depth, the only tagged field wins.
			if f.depth > g.depth || !f.tagged || g.tagged {
				hidden = true
				break
			}
		}
		if !hidden {
			visible = append(visible, f)
		}
	}
	return visible, nil
}

// competes reports whether g may hide f. A field that is filled from the envelope takes no JSON name.
func competes(f, g field, output bool) bool {
	fromEnvelope := !output && (f.origin != "" || g.origin != "")
	return f.name == g.name && f.depth >= g.depth && !fromEnvelope
}

// collect lists all fields of t, which stands at at. within has the structs on the way there.
func collect(t reflect.Type, at field, output bool, within []reflect.Type) ([]field, error) {
	var all []field
	for sf := range t.Fields() {
		etlTag, jsonTag := sf.Tag.Get("etl"), sf.Tag.Get("json")
		o, err := parseOptions(etlTag)
		if err != nil {
			return nil, fmt.Errorf("%s.%s: %w", t, sf.Name, err)
		}
		inner := sf.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embedded := sf.Anonymous && inner.Kind() == reflect.Struct
		if !sf.IsExported() && !embedded {
			if etlTag != "" && etlTag != "-" {
				return nil, fmt.Errorf("%s.%s has an etl tag but is not exported", t, sf.Name)
			}
			continue
		}
		name, jsonOptions, _ := strings.Cut(jsonTag, ",")
		if jsonTag == "-" {
			if output && etlTag == "" || !output && o.origin == "" {
				continue
			}
			name = ""
		}
		if output {
			if etlTag == "-" {
				continue
			}
			name = cmp.Or(o.name, name)
			embedded = embedded && inner != reflect.TypeFor[time.Time]()
		}
		f := field{
			options: o, goName: sf.Name, typ: sf.Type, via: at.via, offset: at.offset + sf.Offset, depth: at.depth + 1,
			tagged: name != "", quoted: slices.Contains(strings.Split(jsonOptions, ","), "string"),
		}
		f.name = cmp.Or(name, sf.Name)
		if !embedded || f.tagged {
			all = append(all, f)
			continue
		}
		if slices.Contains(within, inner) {
			continue
		}
		if inner != sf.Type {
			f.via, f.offset = append(slices.Clip(f.via), hop{f.offset, inner}), 0
		}
		promoted, err := collect(inner, f, output, append(slices.Clip(within), inner))
		if err != nil {
			return nil, err
		}
		all = append(all, promoted...)
	}
	return all, nil
}
