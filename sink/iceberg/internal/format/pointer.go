package format

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	icetable "github.com/apache/iceberg-go/table"
)

// pointer knows which version of one table's metadata is current, and moves on to the
// next atomically. It is a catalog's entry, or the numbered files in the table's folder.
type pointer interface {
	// load returns the current version, or nil if there is no such table.
	load(ctx context.Context) (*version, error)
	// create makes a table without snapshots. It fails with errRace if there is one.
	create(ctx context.Context, schema *iceberg.Schema, properties iceberg.Properties) (*version, error)
	// commit applies updates to base, which is the last version that a method
	// returned. It fails with errRace if another writer's commit stands in the way.
	// After any error, the updates may have been applied all the same.
	commit(ctx context.Context, base *version, updates []icetable.Update) (*version, error)
}

// version is the content of one metadata file.
type version struct {
	icetable.Metadata
	// file is where it is stored.
	file string
}

var errRace = errors.New("another writer has changed the table")
