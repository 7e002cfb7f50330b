// Package decode turns a file into blocks of records, and a record into a document.
//
// It works in three steps. A [Text] undoes compression and UTF-16, and translates
// CSV into JSON Lines. A [Cutter] finds where the records lie in that text, without
// parsing them, and hands them out in chunks. A [Chunk] parses its records, which is
// the costly step and runs on several goroutines.
//
// A new format needs its extension in [FormatOf], and a function that walks the
// cutter over the text and adds the records, like those that [Cutter.Run] calls.
// One whose records are not JSON can be translated in [Pool.Open], as CSV is.
package decode

import "github.com/etl/etl/source/file/internal/folder"

// Format is the layout of a file's text.
type Format uint8

const (
	// Unknown is the format of a file that is not taken for data.
	Unknown Format = iota
	// Lines is JSON Lines, the one format in which cutting can start in mid-file.
	Lines
	// Values is any number of JSON objects, arrays of them, and wrappers around such arrays.
	Values
	// Export is a RavenDB export or backup.
	Export
)

// FormatOf returns the format that a file's name stands for.
func FormatOf(name string) Format {
	switch _, extension := folder.SplitName(name); extension {
	case ".jsonl", ".ndjson", ".geojsonl", ".csv", ".tsv":
		return Lines
	case ".json", ".geojson":
		return Values
	case ".ravendbdump", ".ravendump", ".ravendb-full-backup", ".ravendb-incremental-backup", ".ravendb-full-dump", ".ravendb-incremental-dump":
		return Export
	}
	return Unknown
}

// IsCSV reports whether a file's text is translated from CSV or TSV.
func IsCSV(name string) bool {
	_, extension := folder.SplitName(name)
	return extension == ".csv" || extension == ".tsv"
}
