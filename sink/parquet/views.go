package parquet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/table/catalog"
	"github.com/etl/etl/partition"
)

// Dialect names a query engine.
type Dialect string

// The dialects.
const (
	DuckDB Dialect = "duckdb"
	Athena Dialect = "athena"
)

// ViewConfig says which views [Sink.Views] defines. Only Table is required.
type ViewConfig struct {
	Table string
	// Dialect defaults to DuckDB.
	Dialect Dialect
	// Name is the main view's name, and the start of the others'. It defaults to the table's.
	Name string
	// Location is the first destination as the engine reaches it, if that differs from how the task does.
	Location string
	// CatalogTable is the name, in parts, by which the engine knows an Iceberg table that
	// is in a catalog. The Iceberg sink has a default for it. It replaces Location.
	CatalogTable []string
	// PartitionTypes sets the types of a plain table's partition keys. Any other key is
	// a bool, int64 or date if all its present values are spelled as one, and else a string.
	PartitionTypes map[string]etl.Kind
	// Computed adds columns that are worked out from each row, such as "Gross - Net".
	Computed []Expression
	// Measures are aggregates, such as "sum(Net) / sum(Gross)", for each group of
	// the columns in GroupBy. Both may use the computed columns.
	Measures []Expression
	GroupBy  []string
}

// Expression is a named column of a view.
type Expression struct {
	Name string
	// SQL goes into the view as it is. It is code: never build it from untrusted text.
	SQL string
}

// Views returns SQL statements, to be run in order, that define a table's views:
//
//   - Name has all rows, with typed partition keys and the computed columns.
//   - Name_latest, for a history table, has the rows of each document's last version, unless that was a delete.
//   - Name_measures, if there are measures, has them over the latest rows.
//
// The statements replace earlier definitions, and have no final semicolon. The
// table must have been written. Views may be called at any time.
func (s *Sink) Views(ctx context.Context, cfg ViewConfig) ([]string, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	defer s.closeIdle()
	statements, err := defineViews(ctx, s.reader(), cfg)
	if err != nil {
		return nil, fmt.Errorf("parquet: views of %q: %w", cfg.Table, err)
	}
	return statements, nil
}

// viewed is a table as its views see it.
type viewed struct {
	ViewConfig
	etl.Shape
	catalog.Kind
	folder   string // as the engine reaches it
	keyKinds []etl.Kind
	// partitions holds the keys of each of a plain table's folders, by its path in the table.
	partitions map[string][]etl.Field
}

// relation is how one engine reads a table.
type relation struct {
	setup []string
	// from has fileColumn too, if the table is a history.
	from string
	// columns lists the table's own columns, for a relation that also has the working ones.
	columns func(working ...string) string
}

// The working columns of a history table's views.
const (
	fileColumn   = `"_etl_file"`
	latestColumn = `"_etl_latest"`
)

func defineViews(ctx context.Context, d lake.Store, cfg ViewConfig) ([]string, error) {
	if err := lake.CheckTableName(cfg.Table); err != nil {
		return nil, err
	}
	e, err := catalog.Read(ctx, d, cfg.Table)
	if err != nil {
		return nil, err
	}
	if e.Schema == nil {
		return nil, fmt.Errorf("%s has no such table: %w", d, etl.ErrNotFound)
	}
	cfg.Name = cmp.Or(cfg.Name, e.Schema.Name)
	v := &viewed{
		ViewConfig: cfg, Shape: e.Shape(), Kind: e.Kind,
		folder: strings.TrimSuffix(cmp.Or(cfg.Location, d.String()), "/") + "/" + e.Schema.Name,
	}
	if err := v.check(); err != nil {
		return nil, err
	}
	if v.isPlain() && len(v.Keys) > 0 {
		if err := v.findPartitions(ctx, d); err != nil {
			return nil, err
		}
	}
	var r relation
	switch cmp.Or(cfg.Dialect, DuckDB) {
	case DuckDB:
		r, err = v.duckDB()
	case Athena:
		r, err = v.athena()
	default:
		err = fmt.Errorf("ViewConfig.Dialect is %q, not %q or %q", cfg.Dialect, DuckDB, Athena)
	}
	if err != nil {
		return nil, err
	}
	return v.statements(r), nil
}

func (v *viewed) isPlain() bool { return !v.Delta && !v.Iceberg }

// names returns those of the keys and columns.
func (v *viewed) names() []string {
	names := slices.Clone(v.Keys)
	for _, c := range v.Columns {
		names = append(names, c.Name)
	}
	return names
}

// catalogName returns CatalogTable as SQL.
func (v *viewed) catalogName() string { return strings.Join(selectList(v.CatalogTable, nil), ".") }

func (v *viewed) check() error {
	if len(v.CatalogTable) > 0 && !v.Iceberg {
		return errors.New("ViewConfig.CatalogTable is only for an Iceberg table")
	}
	for key, kind := range v.PartitionTypes {
		switch {
		case !v.isPlain():
			return errors.New("ViewConfig.PartitionTypes is set, but a Delta table's log has the types, as has an Iceberg table's metadata")
		case !slices.Contains(v.Keys, key):
			return fmt.Errorf("ViewConfig.PartitionTypes has %q, which is none of the keys %q", key, v.Keys)
		case sqlType(kind) == "":
			return fmt.Errorf("ViewConfig.PartitionTypes[%q]: a folder's name cannot be read as %s", key, kind)
		}
	}
	names := v.names()
	for _, name := range names {
		if quoted := identifier(schema.Fold(name)); v.History && (quoted == fileColumn || quoted == latestColumn) {
			return fmt.Errorf("the views need the name of the column %s for themselves", quoted)
		}
	}
	names, err := withNames(names, "Computed", v.Computed)
	if err != nil {
		return err
	}
	for _, name := range v.GroupBy {
		if !slices.ContainsFunc(names, func(n string) bool { return schema.Fold(n) == schema.Fold(name) }) {
			return fmt.Errorf("ViewConfig.GroupBy has %q, which is no column", name)
		}
	}
	if len(v.GroupBy) > 0 && len(v.Measures) == 0 {
		return errors.New("ViewConfig.GroupBy needs Measures")
	}
	_, err = withNames(slices.Clone(v.GroupBy), "Measures", v.Measures)
	return err
}

// withNames adds the names of expressions to those that a view has.
func withNames(names []string, field string, expressions []Expression) ([]string, error) {
	for i, e := range expressions {
		if e.Name == "" || strings.TrimSpace(e.SQL) == "" {
			return nil, fmt.Errorf("ViewConfig.%s[%d] needs a Name and SQL", field, i)
		}
		if slices.ContainsFunc(names, func(n string) bool { return schema.Fold(n) == schema.Fold(e.Name) }) {
			return nil, fmt.Errorf("ViewConfig.%s[%d]: there is a column %q already", field, i, e.Name)
		}
		names = append(names, e.Name)
	}
	return names, nil
}

// findPartitions lists a plain table's folders, and works out the types of its keys.
func (v *viewed) findPartitions(ctx context.Context, d lake.Store) error {
	v.keyKinds, v.partitions = make([]etl.Kind, len(v.Keys)), map[string][]etl.Field{}
	for f, err := range d.List(ctx, v.Shape.Table) {
		if err != nil {
			return err
		}
		folder := path.Dir(strings.TrimPrefix(f.Path, v.Shape.Table+"/"))
		keys, err := partition.Parse(folder)
		if err != nil || len(keys) != len(v.Keys) {
			continue // It is not one of the table's files.
		}
		v.partitions[folder] = keys
		for i, key := range keys {
			if !key.Value.IsNull() {
				v.keyKinds[i] = delta.KeyKind(v.keyKinds[i], key.Value.Text())
			}
		}
	}
	for i, key := range v.Keys {
		v.keyKinds[i] = cmp.Or(v.PartitionTypes[key], v.keyKinds[i], etl.KindString)
	}
	return nil
}

// statements holds the SQL that both engines understand.
func (v *viewed) statements(r relation) []string {
	statements, newest := r.setup, ""
	define := func(name, query string) {
		statements = append(statements, "CREATE OR REPLACE VIEW "+identifier(name)+" AS\n"+query)
		newest = identifier(name)
	}
	computed := selectList(nil, v.Computed)
	rows := func(columns, from string) string {
		return "SELECT " + strings.Join(append([]string{columns}, computed...), ",\n  ") + "\nFROM " + from
	}
	if !v.History {
		define(v.Name, rows(r.columns(), r.from))
	} else {
		define(v.Name, rows(r.columns(fileColumn), r.from))
		version, deleted := identifier(v.Columns[schema.VersionColumn].Name), identifier(v.Columns[schema.DeletedColumn].Name)
		numbered := fmt.Sprintf("(\n  SELECT *, %s AS %s\n  FROM %s\n) AS versions", v.latestVersion(version), latestColumn, r.from)
		last := fmt.Sprintf("\nWHERE %s = %s AND NOT %s", version, latestColumn, deleted)
		define(v.Name+"_latest", rows(r.columns(fileColumn, latestColumn), numbered)+last)
	}
	if len(v.Measures) > 0 {
		query := "SELECT " + strings.Join(selectList(v.GroupBy, v.Measures), ",\n  ") + "\nFROM " + newest
		if len(v.GroupBy) > 0 {
			query += "\nGROUP BY " + strings.Join(selectList(v.GroupBy, nil), ", ")
		}
		define(v.Name+"_measures", query)
	}
	return statements
}

// latestVersion returns SQL for the last version of a row's document. Each transform of
// each task numbers its versions by itself, and the start of a file's name tells them
// apart. The window spans all partitions, because a document may move between them.
func (v *viewed) latestVersion(version string) string {
	id := identifier(v.Columns[schema.IDColumn].Name)
	writer := fmt.Sprintf("regexp_extract(%s, %s, 1)", fileColumn, literal(lake.WriterPattern))
	byWriter := fmt.Sprintf("max(%s) OVER (PARTITION BY %s, %s)", version, id, writer)
	if v.isPlain() {
		return byWriter
	}
	// Another program's compaction moves rows to files whose names tell nothing.
	return fmt.Sprintf("CASE WHEN min(coalesce(%s, '')) OVER (PARTITION BY %s) = ''\n    THEN max(%s) OVER (PARTITION BY %[2]s)\n    ELSE %[4]s END",
		writer, id, version, byWriter)
}

func selectList(columns []string, expressions []Expression) (list []string) {
	for _, name := range columns {
		list = append(list, identifier(name))
	}
	for _, e := range expressions {
		end := ")"
		if strings.Contains(e.SQL, "--") {
			end = "\n  )" // a comment runs to the end of its line
		}
		list = append(list, "("+e.SQL+end+" AS "+identifier(e.Name))
	}
	return list
}

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
