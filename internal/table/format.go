package table

import (
	"context"
	"path"

	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/table/catalog"
)

// Format is a table format: the way in which readers learn a table's files and
// columns. A value serves one [Writer], and may keep what it likes in the state under
// [FormatPrefix]. Calls may be concurrent, except those for the same table and store.
type Format interface {
	// Layout returns the columns of new files. They are the schema's, in order, though some may be left out.
	Layout(s *schema.Schema) (*pqfile.Layout, error)
	// Outdated reports whether files written with one schema must be rewritten for a later one.
	Outdated(written, later *schema.Schema) bool
	// Widening says how a table's writers get from one type of a column to another.
	Widening() catalog.Widening
	// Folder may escape more characters in the key=value name of a new partition folder.
	Folder(name string) string
	// Name chooses the name of a rewritten file: the one that it had, or one that was never used.
	Name(old, unused string) string
	// Stats returns what the format records about a new file's content.
	Stats(file []byte) (string, error)

	// Snapshot is called in Prepare for each table that the commit deals with. It fails if the
	// table cannot be written to, and returns nil if the format knows of no such table.
	Snapshot(ctx context.Context, table string) (Snapshot, error)
	// Record is called in every Prepare, with one change for each table that has any.
	// It returns what Commit has to do once the new files are in place.
	Record(ctx context.Context, commit uint64, changes []Change) (Followup, error)
	// Log applies one of Followup.Logs in the store with the given index. It may be
	// repeated at any later time, also by a stalled node, and then changes nothing. If
	// another program has moved the rows of a file that it removes, it first reverses that.
	Log(ctx context.Context, store int, commit uint64, change Change) error
}

// Snapshot is a table's files as readers see them now. Paths are relative to the table.
type Snapshot interface {
	// Has reports whether a file is in the table in every store, with all its rows.
	Has(path string) bool
	// Partition returns the first store's files in the partition that a file belongs in.
	Partition(file string) ([]File, error)
}

// Change is what one commit does to one table. Its JSON form is stored in the intent.
type Change struct {
	Schema      *schema.Schema
	Add, Remove []File
	// Abandoned lists files of the task that another program has taken out of the table, and that are no longer needed.
	Abandoned []File `json:"-"`
	// Previous is the schema of the task's last commit to the table, or nil.
	Previous *schema.Schema `json:"-"`
}

// File is a data file in a [Change].
type File struct {
	// Path is relative to the table, with one key=value folder for each partition key.
	Path string
	Size int64 `json:",omitempty"`
	// Stats comes from [Format.Stats]. It may be empty.
	Stats string `json:",omitempty"`
	// Moved means that the commit only moves the file's rows from or to other
	// files that are marked Moved, so that streaming readers can pass over it.
	Moved bool `json:",omitempty"`
}

// Followup is a format's part of a commit.
type Followup struct {
	// Remove lists the files to delete, relative to the store.
	Remove []string
	Logs   []Change
}

// Plain is the [Format] of a table that consists of whatever files its folder has.
type Plain struct{}

// Layout implements [Format].
func (Plain) Layout(s *schema.Schema) (*pqfile.Layout, error) {
	return pqfile.NewLayout(s.Shape().Columns)
}

// Outdated counts even a new column, since a reader takes the columns from whichever file it meets first.
func (Plain) Outdated(written, later *schema.Schema) bool {
	for _, c := range written.Columns {
		i, _ := later.Place(c.Name)
		if later.Columns[i].Kind != c.Kind {
			return true
		}
	}
	return len(written.Columns) != len(later.Columns)
}

// Widening implements [Format].
func (Plain) Widening() catalog.Widening { return catalog.WidenInSteps }

// Folder implements [Format].
func (Plain) Folder(name string) string { return name }

// Name keeps the old name, which makes an update within one file atomic.
func (Plain) Name(old, _ string) string { return old }

// Stats implements [Format]. Readers use the file's own footer.
func (Plain) Stats([]byte) (string, error) { return "", nil }

// Snapshot implements [Format]. No other program may change a plain table.
func (Plain) Snapshot(context.Context, string) (Snapshot, error) { return untouched{}, nil }

type untouched struct{}

func (untouched) Has(string) bool { return true }

func (untouched) Partition(string) ([]File, error) { return nil, nil }

// Record deletes the files that are not replaced under their own names.
func (Plain) Record(_ context.Context, _ uint64, changes []Change) (f Followup, _ error) {
	for _, c := range changes {
		replaced := map[string]bool{}
		for _, file := range c.Add {
			replaced[file.Path] = true
		}
		for _, file := range c.Remove {
			if !replaced[file.Path] {
				f.Remove = append(f.Remove, path.Join(c.Schema.Name, file.Path))
			}
		}
	}
	return f, nil
}

// Log implements [Format]. A plain table has no log.
func (Plain) Log(context.Context, int, uint64, Change) error { return nil }
