package decode

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/exclude"
	"github.com/etl/etl/source/file/internal/csvjson"
	"github.com/etl/etl/source/file/internal/folder"
)

// WholeObject is the value of Records which says that a file's one object is no wrapper.
const WholeObject = "."

// Settings are file.Config, which has the meaning of the fields, and the task's exclusions.
type Settings struct {
	IDField []string
	NoID    bool
	Records string
	CSV     csvjson.Options
	Exclude etl.Exclusions
}

// Keys says where the ids of a file's records come from, if not from @metadata. Its values are stored.
type Keys uint8

const (
	// UsualKeys are id and _id, in any case.
	UsualKeys Keys = iota
	// NamedKeys are those of IDField.
	NamedKeys
	// NoKeys means that a record without a usual key, or under NoID any record, gets an id from its content.
	NoKeys
)

// Reading is how one file's records are read.
type Reading struct {
	// Keys are chosen from the file's first chunk.
	Keys Keys

	*Settings
	name, collection string
	idFields         []string // the entries of IDField that are about this file
	csv, export      bool
}

// Reading returns the way to read a file, with the keys that were chosen for it.
func (s *Settings) Reading(name string, keys Keys) *Reading {
	collection := folder.Collection(name)
	return &Reading{
		Keys: keys, Settings: s, name: name, collection: collection, idFields: s.idFieldsOf(collection),
		csv: IsCSV(name), export: FormatOf(name) == Export,
	}
}

// idFieldsOf returns the entries for one collection or, if there are none, those for all.
func (s *Settings) idFieldsOf(collection string) []string {
	var own, general []string
	for _, entry := range s.IDField {
		name, field, scoped := strings.Cut(entry, "=")
		if !scoped {
			general = append(general, entry)
		} else if strings.EqualFold(name, collection) {
			own = append(own, field)
		}
	}
	if own != nil {
		return own
	}
	return general
}

// Fingerprint stands for the settings that bear on a file. It is 0 for the defaults.
func (s *Settings) Fingerprint(name string) uint64 {
	relevant := *s
	if len(s.IDField) > 0 {
		relevant.IDField = s.idFieldsOf(folder.Collection(name))
	}
	if IsCSV(name) {
		relevant.Records = ""
	} else {
		relevant.CSV = csvjson.Options{}
	}
	if len(relevant.IDField)+len(relevant.Exclude)+len(relevant.Records) == 0 && !relevant.NoID && reflect.ValueOf(relevant.CSV).IsZero() {
		return 0
	}
	csv := relevant.CSV
	return xxh3.HashString(fmt.Sprintf("%q %t %q %q %q %q %d %q %q", relevant.IDField, relevant.NoID, relevant.Records, []string(relevant.Exclude),
		csv.Separator, csv.Decimal, csv.HeaderLine, csv.Columns, csv.Encoding))
}

// excluded returns the excluded fields of a record that names a collection, or of one that names none.
func (g *Reading) excluded(label string) exclude.Paths {
	if label == "" {
		label = g.collection
	}
	return g.Exclude.Fields(label)
}

// checkIDFields refuses to make ids of what must appear nowhere.
func (g *Reading) checkIDFields() error {
	for _, field := range g.idFields {
		overlaps := func(path string) bool {
			a, b := strings.ToLower(path)+".", strings.ToLower(field)+"."
			return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
		}
		if slices.ContainsFunc(g.excluded(""), overlaps) {
			return etl.Permanent(fmt.Errorf("%s.%s cannot be both excluded and part of the id", g.collection, field))
		}
	}
	return nil
}
