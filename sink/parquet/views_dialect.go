package parquet

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/partition"
)

// sqlType names, for both engines, the kinds that a partition key can have, and is empty for others.
func sqlType(kind etl.Kind) string {
	return map[etl.Kind]string{
		etl.KindBool: "boolean", etl.KindInt8: "tinyint", etl.KindInt16: "smallint", etl.KindInt32: "int", etl.KindInt64: "bigint",
		etl.KindFloat32: "float", etl.KindFloat64: "double", etl.KindDate: "date", etl.KindString: "string",
	}[kind]
}

// duckDB selects *, so that the views show new columns without being defined again.
func (v *viewed) duckDB() (relation, error) {
	var options []string
	r := relation{columns: func(working ...string) string {
		if len(working) == 0 {
			return "*"
		}
		return "* EXCLUDE (" + strings.Join(working, ", ") + ")"
	}}
	if v.History {
		options = append(options, "filename = "+literal(strings.Trim(fileColumn, `"`)))
	}
	arguments := strings.Join(append([]string{literal(v.folder)}, options...), ", ")
	switch {
	case len(v.CatalogTable) > 0 && v.History:
		if slices.ContainsFunc(v.names(), func(name string) bool { return schema.Fold(name) == "filename" }) {
			return r, errors.New(`the column "filename" hides the one from which DuckDB's views learn a row's file`)
		}
		r.from = "(SELECT *, filename AS " + fileColumn + " FROM " + v.catalogName() + ") AS files"
		return r, nil
	case len(v.CatalogTable) > 0:
		r.from = v.catalogName()
		return r, nil
	case v.Iceberg:
		r.from = "iceberg_scan(" + arguments + ")"
		return r, nil
	case v.Delta:
		r.from = "delta_scan(" + arguments + ")"
		return r, nil
	}
	options = append(options, "union_by_name = true", fmt.Sprint("hive_partitioning = ", len(v.Keys) > 0))
	if len(v.Keys) > 0 {
		types := make([]string, len(v.Keys))
		for i, key := range v.Keys {
			types[i] = literal(key) + ": " + literal(sqlType(v.keyKinds[i]))
		}
		options = append(options, "hive_types = {"+strings.Join(types, ", ")+"}")
	}
	glob := strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]").Replace(v.folder) + "/**/*.parquet"
	r.from = "read_parquet(" + literal(glob) + ", " + strings.Join(options, ", ") + ")"
	return r, nil
}

// athena needs a table in its catalog. An Iceberg table is there already.
func (v *viewed) athena() (r relation, err error) {
	if !regexp.MustCompile(`^\w+$`).MatchString(v.Name) {
		return r, fmt.Errorf("a view in Athena cannot be named %q: set ViewConfig.Name to letters, digits and underscores", v.Name)
	}
	switch {
	case len(v.CatalogTable) > 0:
		r.from = v.catalogName()
	case v.Iceberg:
		return r, errors.New("in Athena an Iceberg table must be in a catalog: write it with Glue as its catalog")
	default:
		table := v.Name + "_files"
		r.from = identifier(table)
		if r.setup, err = v.externalTable(table); err != nil {
			return r, err
		}
	}
	var selected []string
	for _, c := range v.Columns {
		selected = append(selected, v.athenaColumn(c))
	}
	selected = append(selected, selectList(v.Keys, nil)...)
	r.columns = func(...string) string { return strings.Join(selected, ", ") }
	if v.History {
		r.from = `(SELECT *, "$path" AS ` + fileColumn + " FROM " + r.from + ") AS files"
	}
	return r, nil
}

// externalTable returns the statements that put a plain or Delta table in Athena's
// catalog. They are in Hive's SQL, which quotes differently from the views.
func (v *viewed) externalTable(table string) ([]string, error) {
	if !strings.HasPrefix(v.folder, "s3://") {
		return nil, fmt.Errorf("%s is not in S3: set ViewConfig.Location", v.folder)
	}
	drop := "DROP TABLE IF EXISTS " + hiveName(table)
	create := "CREATE EXTERNAL TABLE " + hiveName(table)
	location := "\nLOCATION " + hiveLiteral(v.folder+"/")
	if v.Delta {
		return []string{drop, create + location + "\nTBLPROPERTIES ('table_type' = 'DELTA')"}, nil
	}
	var columns, keys []string
	for _, c := range v.Columns {
		if c.Kind != etl.KindNull {
			columns = append(columns, hiveName(c.Name)+" "+athenaType(c))
		}
	}
	for i, key := range v.Keys {
		if key != schema.Fold(key) {
			return nil, fmt.Errorf("the partition key %q is not in lower case, so Athena would find none of its folders", key)
		}
		keys = append(keys, hiveName(key)+" "+sqlType(v.keyKinds[i]))
	}
	create += " (\n  " + strings.Join(columns, ",\n  ") + "\n)"
	var partitions []string
	if len(keys) > 0 {
		create += "\nPARTITIONED BY (" + strings.Join(keys, ", ") + ")"
		partitions = v.addPartitions(table)
	}
	create += "\nSTORED AS PARQUET" + location + "\nTBLPROPERTIES ('parquet.column.index.access' = 'false')"
	return append([]string{drop, create}, partitions...), nil
}

func hiveName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func hiveLiteral(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + "'"
}

// addPartitions returns the statements that tell Athena of a plain table's partitions.
// MSCK REPAIR TABLE passes over keys that start with an underscore, and need not escape
// a value as the folder does. Where either would matter, each partition is named.
func (v *viewed) addPartitions(table string) (statements []string) {
	folders := slices.Sorted(maps.Keys(v.partitions))
	hidden := slices.ContainsFunc(v.Keys, func(key string) bool { return strings.HasPrefix(key, "_") })
	escaped := slices.ContainsFunc(folders, func(folder string) bool { return strings.Contains(folder, "%") })
	if !hidden && !escaped {
		return []string{"MSCK REPAIR TABLE " + hiveName(table)}
	}
	// A hundred of the longest paths stay within the length that Athena allows a statement.
	for some := range slices.Chunk(folders, 100) {
		statement := "ALTER TABLE " + hiveName(table) + " ADD IF NOT EXISTS"
		for _, folder := range some {
			var values []string
			for i, key := range v.partitions[folder] {
				value := hiveLiteral(key.Value.Text())
				switch kind := v.keyKinds[i]; {
				case key.Value.IsNull():
					value = hiveLiteral(partition.Null)
				case kind != etl.KindString && kind != etl.KindDate && delta.KeyKind(etl.KindNull, key.Value.Text()) == etl.KindInt64:
					value = key.Value.Text()
				}
				values = append(values, hiveName(key.Name)+" = "+value)
			}
			statement += "\n  PARTITION (" + strings.Join(values, ", ") + ") LOCATION " + hiveLiteral(v.folder+"/"+folder+"/")
		}
		statements = append(statements, statement)
	}
	return statements
}

func (v *viewed) athenaColumn(c etl.Column) string {
	var format string
	switch {
	case c.Kind == etl.KindNull:
		format = "CAST(NULL AS varchar)"
	case !v.isPlain() && hasTimestamp(c):
		// It is read with a zone or in microseconds, neither of which a view can hold.
		return "CAST(" + identifier(c.Name) + " AS " + viewType(c) + ") AS " + identifier(c.Name)
	case c.Kind == etl.KindUint32:
		format = "IF(%[1]s < 0, %[1]s + 4294967296, %[1]s)" // the top bit may be read as a sign
	case c.Kind == etl.KindUint64:
		format = "CAST(%[1]s AS decimal(20,0)) + IF(%[1]s < 0, CAST('18446744073709551616' AS decimal(20,0)), 0)"
	default:
		return identifier(c.Name)
	}
	return fmt.Sprintf(format+" AS %[1]s", identifier(c.Name))
}

// athenaType widens the unsigned kinds, which Athena lacks.
func athenaType(c etl.Column) string {
	switch c.Kind {
	case etl.KindUint8:
		return "smallint"
	case etl.KindUint16:
		return "int"
	case etl.KindUint32, etl.KindUint64:
		return "bigint"
	case etl.KindDecimal:
		return fmt.Sprintf("decimal(%d,%d)", c.Precision, c.Scale)
	case etl.KindTimestamp, etl.KindLocalTimestamp:
		return "timestamp"
	case etl.KindBinary:
		return "binary"
	case etl.KindJSON, etl.KindNull:
		return "string"
	case etl.KindList:
		return "array<" + athenaType(c.Fields[0]) + ">"
	case etl.KindStruct:
		var fields []string
		for _, field := range (pqfile.Options{}).Stored(c).Fields {
			fields = append(fields, hiveName(field.Name)+":"+athenaType(field))
		}
		return "struct<" + strings.Join(fields, ",") + ">"
	default:
		return sqlType(c.Kind)
	}
}

func hasTimestamp(c etl.Column) bool {
	return c.Kind == etl.KindTimestamp || c.Kind == etl.KindLocalTimestamp || slices.ContainsFunc(c.Fields, hasTimestamp)
}

// viewType is the type of a Delta or Iceberg table's column in Athena's queries, whose names differ from those in its Hive statements.
func viewType(c etl.Column) string {
	c = pqfile.Options{Signed: true, JSONAsString: true, NullAs: etl.KindString}.Stored(c)
	switch c.Kind {
	case etl.KindString:
		return "varchar"
	case etl.KindBinary:
		return "varbinary"
	case etl.KindFloat32:
		return "real"
	case etl.KindList:
		return "array(" + viewType(c.Fields[0]) + ")"
	case etl.KindStruct:
		var fields []string
		for _, field := range c.Fields {
			fields = append(fields, identifier(field.Name)+" "+viewType(field))
		}
		return "row(" + strings.Join(fields, ", ") + ")"
	default:
		return athenaType(c)
	}
}
