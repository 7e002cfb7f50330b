package parquet

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/delta"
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
func (v *viewed) duckDB() relation {
	var options []string
	r := relation{columns: func(working ...string) string {
		if len(working) == 0 {
			return "*"
		}
		return "* EXCLUDE (" + strings.Join(working, ", ") + ")"
	}}
	if v.history {
		options = append(options, "filename = "+literal(strings.Trim(fileColumn, `"`)))
	}
	if v.delta {
		r.from = "delta_scan(" + strings.Join(append([]string{literal(v.folder)}, options...), ", ") + ")"
		return r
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
	return r
}

// athena needs a table in its catalog. That is defined in Hive's SQL, which quotes differently from the views.
func (v *viewed) athena() (relation, error) {
	if !regexp.MustCompile(`^\w+$`).MatchString(v.Name) {
		return relation{}, fmt.Errorf("a view in Athena cannot be named %q: set ViewConfig.Name to letters, digits and underscores", v.Name)
	}
	if !strings.HasPrefix(v.folder, "s3://") {
		return relation{}, fmt.Errorf("%s is not in S3: set ViewConfig.Location", v.folder)
	}
	var columns, keys, selected []string
	for _, c := range v.Columns {
		if c.Kind != etl.KindNull {
			columns = append(columns, hiveName(c.Name)+" "+athenaType(c))
		}
		selected = append(selected, v.athenaColumn(c))
	}
	for i, key := range v.Keys {
		selected = append(selected, identifier(key))
		if v.delta {
			continue
		}
		if key != schema.Fold(key) {
			return relation{}, fmt.Errorf("the partition key %q is not in lower case, so Athena would find none of its folders", key)
		}
		keys = append(keys, hiveName(key)+" "+sqlType(v.keyKinds[i]))
	}

	table := v.Name + "_files"
	location := "\nLOCATION " + hiveLiteral(v.folder+"/")
	create := "CREATE EXTERNAL TABLE " + hiveName(table)
	if v.delta {
		create += location + "\nTBLPROPERTIES ('table_type' = 'DELTA')"
	} else {
		create += " (\n  " + strings.Join(columns, ",\n  ") + "\n)"
		if len(keys) > 0 {
			create += "\nPARTITIONED BY (" + strings.Join(keys, ", ") + ")"
		}
		create += "\nSTORED AS PARQUET" + location + "\nTBLPROPERTIES ('parquet.column.index.access' = 'false')"
	}
	r := relation{
		setup: []string{"DROP TABLE IF EXISTS " + hiveName(table), create},
		from:  identifier(table), columns: func(...string) string { return strings.Join(selected, ", ") },
	}
	if len(keys) > 0 {
		r.setup = append(r.setup, v.addPartitions(table)...)
	}
	if v.history {
		r.from = `(SELECT *, "$path" AS ` + fileColumn + " FROM " + r.from + ") AS files"
	}
	return r, nil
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
	case c.Kind == etl.KindTimestamp && v.delta:
		format = "CAST(%[1]s AS timestamp)" // it is read with a zone, which a view cannot hold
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
	case etl.KindTimestamp, etl.KindBinary:
		return c.Kind.String()
	default:
		return sqlType(c.Kind)
	}
}
