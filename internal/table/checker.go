package table

import (
	"context"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/table/catalog"
)

// Checker shows what a [Writer] would make of results in an empty destination. It runs the
// writer's own packer, with no stores and an empty state, and drops the rows that come out.
// So it keeps nothing but the tables' schemas and the spellings of some folders.
type Checker struct {
	packer *packer
	rows   memtable
}

// NewChecker uses only cfg's Kind, Nested, Settings and Format. The last defaults to [Plain].
func NewChecker(ctx context.Context, cfg Config) (*Checker, error) {
	state, err := openState(ctx, new(kv.Buffer), false)
	if err != nil {
		return nil, err
	}
	if cfg.Format == nil {
		cfg.Format = Plain{}
	}
	tables := newTableSet(cfg.Format, state, &catalog.Catalog{
		Kind: cfg.Kind, Nested: cfg.Nested, Settings: cfg.Settings, Claim: catalog.Claim{Shards: 1},
	})
	return &Checker{
		packer: &packer{tables: tables, partitions: newPartitionSet(state, tables, nil)},
		rows:   memtable{planByShape: map[rowPlanKey]*rowPlan{}},
	}, nil
}

// Check sets the result's Err if a writer would refuse it, and reports widenings to the
// context's hook as a writer does. It returns each row's partition folder, as it would be
// spelt in the table, or nil for a result that has no rows or is refused.
func (c *Checker) Check(ctx context.Context, r *etl.Result) (folders []string, _ error) {
	c.packer.call++
	doc, err := c.packer.check(ctx, &c.rows, r)
	if err != nil {
		return nil, err
	}
	for _, row := range doc.rows {
		row.partition.table.used = true
		folders = append(folders, row.partition.storedFolder())
	}
	c.forget()
	return folders, nil
}

// forget bounds the checker's memory.
func (c *Checker) forget() {
	const maxBytes, maxPartitions, maxSpellings = 1 << 20, 1 << 10, 1 << 16
	partitions := c.packer.partitions
	if c.rows.size() < maxBytes && len(partitions.byName) < maxPartitions {
		return
	}
	c.rows.reset()
	partitions.reset()
	for _, t := range c.packer.tables.byName {
		if len(t.speller.first) > maxSpellings {
			clear(t.speller.first)
		}
	}
}

// Declare takes [etl.Checkpoint.Tables].
func (c *Checker) Declare(ctx context.Context, shapes []*etl.Shape) error {
	if err := c.packer.tables.declare(ctx, shapes); err != nil {
		return err
	}
	for _, t := range c.packer.tables.inUse() {
		t.settleWidenings(ctx)
	}
	return nil
}

// Tables returns the tables so far, in order of name. Each starts with its automatic
// columns, of which the first has the document's id.
func (c *Checker) Tables() (shapes []etl.Shape) {
	for _, t := range c.packer.tables.inUse() {
		shapes = append(shapes, t.Schema.Shape())
	}
	return shapes
}
