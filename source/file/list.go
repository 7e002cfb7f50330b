package file

import (
	"bytes"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/etl/etl/internal/exclude"
	"github.com/etl/etl/source/file/internal/decode"
	"github.com/etl/etl/source/file/internal/folder"
	"github.com/etl/etl/source/file/internal/identity"
)

// list returns the files to read, in no order, and mentions those that are passed over and look like data.
func (s *session) list() ([]folder.File, error) {
	files, others, err := folder.List(s.root, isData, s.Heartbeat)
	if err != nil {
		return nil, err
	}
	s.mention(others)
	if len(s.Exclude) > 0 {
		files = slices.DeleteFunc(files, func(f folder.File) bool {
			// The fields of a collection that is only loaded from are never examined, so any may be there.
			collection, rules := folder.Collection(f.Name), identity.Rules{Collections: s.Collections}
			excluded := s.Exclude.Collection(collection)
			s.pool.Unmatched.Note(collection, func(exclude.Paths) bool { return excluded || !rules.Reads(collection) })
			return excluded
		})
	}
	return withoutOldBackups(files), nil
}

// isData leaves out the metadata of Iceberg tables, since a task's output may lie inside its source.
func isData(name string) bool {
	return decode.FormatOf(name) != decode.Unknown && !strings.HasSuffix(name, ".metadata.json")
}

// mention looks at each name once, and at a bounded number of them.
func (s *session) mention(others []folder.File) {
	const maxChecked = 1000
	for _, f := range others {
		if s.checked[f.Name] || len(s.checked) == maxChecked {
			continue
		}
		// A task's own output is Parquet in folders.
		if strings.HasSuffix(f.Name, ".parquet") && strings.Contains(f.Name, "/") {
			continue
		}
		s.checked[f.Name] = true
		if remedy := remedyFor(f); remedy != "" {
			s.warnings.add(f.Name, "it is passed over; "+remedy)
		}
	}
}

// remedyFor says how to make a file readable, or nothing if it does not look like data.
func remedyFor(f folder.File) string {
	switch _, extension := folder.SplitName(f.Name); extension {
	case ".xlsx", ".xls", ".xlsm", ".ods", ".numbers":
		return "to read it, save each sheet as CSV"
	case ".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".lz4", ".br":
		return "to read it, unpack it; of compressed files, only .gz and .zst are read"
	case ".bson":
		return "to read it, convert it with bsondump"
	case ".ravendb-snapshot", ".ravendb-encrypted-snapshot", ".ravendb-encrypted-full-backup", ".ravendb-encrypted-incremental-backup":
		return "snapshots and encrypted backups cannot be read, so export the database"
	case ".parquet", ".orc", ".arrow", ".feather", ".xml", ".sqlite", ".sqlite3", ".json5", ".jsonc", ".geojsons", ".psv", ".tab", ".dump":
		return "only JSON, JSON Lines, CSV, TSV and RavenDB exports are read, each under its usual extension"
	case ".avro":
		if path.Base(path.Dir(f.Name)) != "metadata" { // Iceberg's manifests are no data.
			return "to read it, convert it to JSON Lines"
		}
	case "", ".txt", ".log", ".dat", ".out":
		return remedyByContent(f.Path)
	}
	if trimmed := strings.TrimRight(f.Name, "0123456789-"); trimmed != f.Name && isData(strings.TrimSuffix(trimmed, ".")) {
		return "to read it, give it a name that ends in its extension" // It is a rotated log.
	}
	return ""
}

func remedyByContent(file string) string {
	f, err := os.Open(file)
	if err != nil {
		return "" // Nobody has asked for this file.
	}
	defer func() { _ = f.Close() }() // It was only read.
	start := make([]byte, 4<<10)
	n, _ := f.Read(start)
	start = bytes.TrimPrefix(start[:n], []byte("\ufeff"))
	if regexp.MustCompile(`^(\s*\[?\s*\{\s*"|\x1f)`).Match(start) {
		return "if it is JSON or CSV, give it a name that ends in .jsonl, .json or .csv"
	}
	lines := bytes.SplitN(start, []byte{'\n'}, 4)
	for _, separator := range []string{",", ";", "\t", "|"} {
		count := func(line int) int { return bytes.Count(lines[line], []byte(separator)) }
		if len(lines) == 4 && count(0) > 0 && count(0) == count(1) && count(1) == count(2) {
			return "if it is CSV, give it a name that ends in .csv or .tsv"
		}
	}
	return ""
}

// withoutOldBackups leaves out the backups of a RavenDB database that come before its last
// full one, which has no tombstones for the documents that were deleted since.
func withoutOldBackups(files []folder.File) []folder.File {
	lastFull := map[string]string{}
	for _, f := range files {
		if database, isFull := backupOf(f.Name); isFull {
			lastFull[database] = max(lastFull[database], folder.SortKey(f.Name))
		}
	}
	if len(lastFull) == 0 {
		return files
	}
	return slices.DeleteFunc(files, func(f folder.File) bool {
		database, _ := backupOf(f.Name)
		return database != "" && folder.SortKey(f.Name) < lastFull[database]
	})
}

// backupOf returns what the backups of one database have in common, or "" for any other file.
// RavenDB makes a folder <time>.ravendb-<database>-<node>-backup for each full backup.
func backupOf(name string) (database string, isFull bool) {
	stem, extension := folder.SplitName(name)
	kind, ok := strings.CutPrefix(extension, ".ravendb-")
	if !ok {
		return "", false
	}
	dir := path.Dir(stem)
	if _, rest, ok := strings.Cut(path.Base(dir), ".ravendb-"); ok {
		rest = strings.TrimSuffix(rest, "-backup")
		dir = path.Join(path.Dir(dir), rest[:max(strings.LastIndexByte(rest, '-'), 0)])
	}
	// RavenDB names a backup by its time alone. A word in the name may be another database's.
	word := strings.Trim(path.Base(stem), "0123456789-_. ")
	return dir + "/" + word, strings.HasPrefix(kind, "full-")
}
