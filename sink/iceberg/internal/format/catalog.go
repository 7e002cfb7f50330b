package format

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/etl/etl"
)

// Catalog is the interface of that name in sink/iceberg, which has the contract.
type Catalog interface {
	String() string
	Do(ctx context.Context, call func(context.Context, catalog.Catalog) error) error
}

// catalogTimeout bounds one use of a catalog, which may be a few requests.
const catalogTimeout = time.Minute

func useCatalog(ctx context.Context, c Catalog, call func(context.Context, catalog.Catalog) error) error {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	if err := c.Do(ctx, call); err != nil {
		return fmt.Errorf("the catalog %s: %w", c, err)
	}
	return nil
}

// Ping tests a catalog without changing it. The namespace need not exist yet.
func Ping(ctx context.Context, c Catalog, namespace []string) error {
	return useCatalog(ctx, c, func(ctx context.Context, client catalog.Catalog) error {
		_, err := client.CheckNamespaceExists(ctx, namespace)
		return err
	})
}

// catalogPointer is the pointer of a table in a catalog, which writes the metadata files itself.
type catalogPointer struct {
	folder
	catalog   Catalog
	namespace []string
}

func (p *catalogPointer) name() []string { return append(slices.Clone(p.namespace), p.table) }

func (p *catalogPointer) load(ctx context.Context) (current *version, _ error) {
	if strings.Contains(p.table, "%") {
		// iceberg-go would take it for an escape in the request's path, and so reach another table.
		return nil, etl.Permanent(errors.New("the name of a table in a catalog cannot hold a percent sign"))
	}
	err := useCatalog(ctx, p.catalog, func(ctx context.Context, client catalog.Catalog) error {
		loaded, err := client.LoadTable(ctx, p.name())
		switch {
		case errors.Is(err, catalog.ErrNoSuchTable), errors.Is(err, catalog.ErrNoSuchNamespace):
			return nil
		case err == nil:
			current = &version{loaded.Metadata(), loaded.MetadataLocation()}
		}
		return err
	})
	return current, err
}

func (p *catalogPointer) create(ctx context.Context, schema *iceberg.Schema, properties iceberg.Properties) (created *version, _ error) {
	err := useCatalog(ctx, p.catalog, func(ctx context.Context, client catalog.Catalog) error {
		if err := createNamespace(ctx, client, p.namespace); err != nil {
			return err
		}
		table, err := client.CreateTable(ctx, p.name(), schema,
			catalog.WithLocation(p.location), catalog.WithPartitionSpec(iceberg.UnpartitionedSpec), catalog.WithProperties(properties))
		if err == nil {
			created = &version{table.Metadata(), table.MetadataLocation()}
			return nil
		}
		if exists, _ := client.CheckTableExists(ctx, p.name()); exists {
			return nil
		}
		return err
	})
	if err == nil && created == nil {
		return nil, errRace
	}
	return created, err
}

// createNamespace looks first, because a task may have the right to use a namespace and not to create one.
func createNamespace(ctx context.Context, client catalog.Catalog, namespace []string) error {
	if len(namespace) == 0 {
		return nil
	}
	exists, err := client.CheckNamespaceExists(ctx, namespace)
	if err != nil || exists {
		return err
	}
	if err := createNamespace(ctx, client, namespace[:len(namespace)-1]); err != nil {
		return err
	}
	err = client.CreateNamespace(ctx, namespace, nil)
	if err == nil {
		return nil
	}
	// Catalogs differ in how they report that another task was quicker.
	if exists, _ := client.CheckNamespaceExists(ctx, namespace); exists {
		return nil
	}
	return err
}

func (p *catalogPointer) commit(ctx context.Context, base *version, updates []icetable.Update) (next *version, _ error) {
	var snapshot *int64
	if current := base.CurrentSnapshot(); current != nil {
		snapshot = &current.SnapshotID
	}
	requirements := []icetable.Requirement{
		icetable.AssertTableUUID(base.TableUUID()),
		icetable.AssertRefSnapshotID(icetable.MainBranch, snapshot),
		icetable.AssertCurrentSchemaID(base.CurrentSchema().ID),
		icetable.AssertLastAssignedFieldID(base.LastColumnID()),
		icetable.AssertDefaultSpecID(base.DefaultPartitionSpec()),
	}
	err := useCatalog(ctx, p.catalog, func(ctx context.Context, client catalog.Catalog) error {
		metadata, file, err := client.CommitTable(ctx, p.name(), requirements, updates)
		switch {
		case errors.Is(err, icetable.ErrCommitFailed):
			return nil
		case err == nil:
			next = &version{metadata, file}
			return nil
		}
		// Not every catalog reports a failed requirement, or a sequence number that is taken, as a conflict.
		loaded, loadErr := client.LoadTable(ctx, p.name())
		if loadErr == nil && loaded.MetadataLocation() != base.file {
			return nil
		}
		return err
	})
	if err == nil && next == nil {
		return nil, errRace
	}
	return next, err
}
