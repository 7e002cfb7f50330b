//go:build integration

package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
)

// typeCase is a type and its edge values. The tables of every type have a row for each value, and three columns
// for each case: "c" has the value, "a" an array of such values, and "m" an array of two dimensions.
type typeCase struct {
	sql string
	// told is the type that the source tells.
	told string
	// stored is the type that a table ends with, if the values make it another.
	stored string
	values []string
}

func typed(sql, told string, values ...string) typeCase {
	return typeCase{sql: sql, told: told, values: values}
}

func text(sql string, values ...string) typeCase { return typed(sql, "string", values...) }

func (c typeCase) widenedTo(stored string) typeCase {
	c.stored = stored
	return c
}

const userTypes = `CREATE TYPE mood AS ENUM ('ok', '1', '2024-01-02', ''); CREATE TYPE pair AS (n int, v text);
	CREATE DOMAIN price AS numeric(6, 2); CREATE DOMAIN sale AS price; CREATE DOMAIN day AS date; CREATE DOMAIN feeling AS mood`

func everyType() []typeCase {
	nines := strings.Repeat("9", 38)
	return []typeCase{
		typed("bool", "bool", "t", "f"),
		typed("int2", "int16", "-32768", "32767"),
		typed("int4", "int32", "-2147483648", "2147483647"),
		typed("int8", "int64", "-9223372036854775808", "9223372036854775807", "9007199254740993"),
		typed("oid", "int64", "0", "4294967295"),
		typed("float4", "float32", "0.1", "3.4028235e38", "1e-45", "NaN", "-Infinity", "-0"),
		typed("float8", "float64", "0.30000000000000004", "1.7976931348623157e308", "5e-324", "NaN", "Infinity", "-0"),
		typed("float8", "float64", "1", "1e15", "123456789012345680"),
		typed("numeric(10, 2)", "decimal(10, 2)", "0.10", "-99999999.99", "3"),
		typed("numeric(38, 0)", "decimal(38, 0)", nines, "-"+nines),
		typed("numeric(38, 38)", "decimal(38, 38)", "0."+nines, "1e-38"),
		typed("numeric(5, -2)", "decimal(7, 0)", "9999900", "-100"),
		typed("numeric(3, 5)", "decimal(5, 5)", "0.00999", "0"),
		typed("numeric(10, 2)", "decimal(10, 2)", "1.10", "NaN").widenedTo("string"),
		typed("numeric(60, 10)", "decimal", "1.5", "-12345678901234567890.0123456789").widenedTo("decimal"),
		typed("numeric(60, 10)", "decimal", "1.5", nines+"1.5").widenedTo("string"),
		typed("numeric", "decimal", "2.5", "0.123456789012345678", "-1000").widenedTo("decimal"),
		typed("numeric", "decimal", "1.10", "1e400", "1e-400", "Infinity", "-Infinity").widenedTo("string"),
		typed("money", "decimal(19, 2)", "0.10", "-92233720368547758.08", "92233720368547758.07"),
		typed("bytea", "binary", `\x00ff10`, "", "2024-01-02"),
		typed("date", "date", "2024-02-29", "1582-10-10", "0001-12-31 BC", "4713-11-24 BC", "10000-01-01", "5874897-12-31"),
		typed("timestamp", "local timestamp", "2024-01-02 00:00", "1969-12-31 23:59:59.999999", "4713-11-24 00:00 BC", "294246-01-01 00:00:00.000001"),
		typed("timestamptz", "timestamp", "2024-01-02 03:04:05.678+02", "0001-01-01 00:30+01", "4713-11-25 00:00+00 BC", "12345-01-02 03:04:05Z"),
		typed("json", "json", `{"b": 1, "a": [1.10, null]}`, "5", `"text"`, " null "),
		typed("jsonb", "json", "5", `{"Type": "String", "Value": "red"}`, `"2024-01-02T03:04:05Z"`, "null", "[1e40, 9007199254740993]", "true"),
		text("text", "2024-01-02T03:04:05+02:00", "", "NULL", "tab\t\"quote\" back\\slash\n\x01 é😀 {,}", "007", "NaN"),
		text("varchar(3)", "1", "a b"), text("char(3)", "a", ""), text(`"char"`, "a", ""), text("name", "2024-01-02"),
		text("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
		text("time", "00:00", "24:00", "03:04:05.000001"), text("timetz", "03:04:05+15:59"),
		text("interval", "1 day 2 hours", "-178000000 years", "1 mon -1 day 0.000001 s"),
		text("bit(3)", "010"), text("varbit", "", "1"),
		text("inet", "192.0.2.1", "2001:db8::1/64"), text("cidr", "192.0.2.0/24"), text("macaddr", "08:00:2b:01:02:03"), text("macaddr8", "08:00:2b:01:02:03:04:05"),
		text("point", "(0.1,NaN)"), text("line", "{1,2,3}"), text("lseg", "[(0,0),(1,1)]"), text("box", "(1,1),(0,0)", "(2,2),(0,0)"),
		text("path", "[(0,0),(1,1)]"), text("polygon", "((0,0),(1,1),(1,0))"), text("circle", "<(0,0),1>"),
		text("tsvector", "a:1 'b c'"), text("tsquery", "a & !b"), text("jsonpath", `$.a[*] ? (@ > 1)`), text("xml", `<a b="c">é</a>`, "text"),
		text("int4range", "[1,5)", "empty"), text("int8range", "(,5]"), text("numrange", "[1.10,2]"), text("daterange", "[2024-01-02,infinity)"),
		text("tsrange", "[2024-01-02 03:04,)"), text("tstzrange", "[2024-01-02 03:04+02,)"),
		text("int4multirange", "{[1,2),[5,6)}", "{}"), text("int8multirange", "{[1,2)}"), text("nummultirange", "{[1.5,2)}"),
		text("datemultirange", "{[2024-01-02,)}"), text("tsmultirange", "{[2024-01-02,)}"), text("tstzmultirange", "{[2024-01-02Z,)}"),
		text("pg_lsn", "FFFFFFFF/FFFFFFFF"), text("pg_snapshot", "10:20:14"), text("txid_snapshot", "10:20:14"),
		text("xid", "4294967295"), text("xid8", "18446744073709551615"), text("cid", "7"), text("tid", "(1,2)"),
		text("int2vector", "1 2"), text("oidvector", "1 2"), text("aclitem", "postgres=r/postgres"), text("refcursor", "cursor"),
		text("regclass", "pg_class"), text("regcollation", `"C"`), text("regconfig", "english"), text("regdictionary", "simple"),
		text("regnamespace", "public"), text("regoper", "||/"), text("regoperator", "+(int,int)"), text("regproc", "now"),
		text("regprocedure", "sum(int)"), text("regrole", "postgres"), text("regtype", "int"),
		// No statement can give these a value.
		text("gtsvector"), text("pg_node_tree"), text("pg_ndistinct"), text("pg_dependencies"), text("pg_mcv_list"),
		text("pg_brin_bloom_summary"), text("pg_brin_minmax_multi_summary"),

		text("mood", "ok", "1", "2024-01-02", ""), text("feeling", "1"), text("pair", `(1,"a ""b")`, "(,)"),
		typed("sale", "decimal(6, 2)", "0.10"), typed("day", "date", "2024-01-02"),
	}
}

// typeRows is the number of rows. The last has only NULL.
const typeRows = 7

// hasArrays is false for the types that have no values, some of which have no array type either.
func (c typeCase) hasArrays() bool { return len(c.values) > 0 }

// item returns the SQL of the value in a row.
func (c typeCase) item(row int) string {
	if row >= len(c.values) {
		return "NULL::" + c.sql
	}
	return "'" + strings.ReplaceAll(c.values[row], "'", "''") + "'::" + c.sql
}

// itemRows says which rows' values the array in a row holds. It is nil for NULL.
func (c typeCase) itemRows(row int) []int {
	switch row {
	case 0:
		return []int{0, 1, 2, 3, 4, 5}[:len(c.values)]
	case 1:
		return []int{typeRows - 1, 0}
	case 2:
		return []int{}
	}
	return nil
}

// createEveryType makes tables with a column for each case, and "source", which has their rows.
func (f *fixture) createEveryType(cases []typeCase, tables ...string) {
	var columns []string
	rows := make([][]string, typeRows)
	for i, c := range cases {
		columns = append(columns, fmt.Sprintf("c%d %s", i, c.sql))
		if c.hasArrays() {
			columns = append(columns, fmt.Sprintf("a%d %s[], m%[1]d %s[][]", i, c.sql))
		}
		for row := range rows {
			rows[row] = append(rows[row], c.item(row))
			if c.hasArrays() {
				rows[row] = append(rows[row], c.arrays(row))
			}
		}
	}
	f.exec(userTypes, "CREATE SCHEMA apart")
	for _, table := range append(tables, "apart.source") {
		f.exec("CREATE TABLE " + table + " (id int PRIMARY KEY, " + strings.Join(columns, ", ") + ")")
	}
	for id, values := range rows {
		f.exec(fmt.Sprintf("INSERT INTO apart.source VALUES (%d, %s)", id, strings.Join(values, ", ")))
	}
}

// arrays returns the SQL of the two arrays in a row. The second holds the first twice.
func (c typeCase) arrays(row int) string {
	from := c.itemRows(row)
	if from == nil {
		return "NULL, NULL"
	}
	// ARRAY[…] would take a vector for a dimension, so the array is built item by item.
	array := "'{}'::" + c.sql + "[]"
	for _, i := range from {
		array = fmt.Sprintf("array_append(%s, %s)", array, c.item(i))
	}
	return fmt.Sprintf("%s, ARRAY[%[1]s, %[1]s]", array)
}

// supportedTypes leaves out the scales that came with version 15.
func (f *fixture) supportedTypes() (cases []typeCase) {
	old := f.text("current_setting('server_version_num')::int < 150000") == "true"
	for _, c := range everyType() {
		if !old || c.sql != "numeric(5, -2)" && c.sql != "numeric(3, 5)" {
			cases = append(cases, c)
		}
	}
	return cases
}

func TestEveryType(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"NoneIsMissing": func(f *fixture) {
			f.createEveryType(f.supportedTypes())
			f.equal(f.text(`SELECT string_agg(typname, ' ') FROM pg_type t
				WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype NOT IN ('p', 'c') AND typinput <> 'array_in'::regproc
				AND oid NOT IN (SELECT atttypid FROM pg_attribute WHERE attrelid = 'apart.source'::regclass)`), "")
		},
		"IsToldEverywhere": func(f *fixture) {
			cases := f.supportedTypes()
			f.createEveryType(cases, "t")
			want := []string{"id int32"}
			for i, c := range cases {
				want = append(want, fmt.Sprintf("c%d %s", i, c.told))
				if c.hasArrays() {
					want = append(want, fmt.Sprintf("a%d list<%s>", i, c.told), fmt.Sprintf("m%d list<list<%s>>", i, c.told))
				}
			}
			check := func(schema *etl.Schema) {
				f.Helper()
				f.equal(len(schema.Fields()), len(want))
				for i, field := range schema.Fields() {
					f.equal(field.Name+" "+field.Type(), want[i])
				}
			}
			f.exec("INSERT INTO t TABLE apart.source")
			f.req.Memory = 0
			d := f.open()
			d.catchUp()
			check(d.Feed.(etl.Describer).Describe()["t"])
			snapshot := f.twin()
			snapshot.docs, f.docs = f.docs, snapshot.docs
			f.exec("UPDATE t SET id = id")
			d.follow()
			f.equal(len(f.docs), typeRows)
			for id, streamed := range f.docs {
				loaded, err := d.Feed.(etl.Lookuper).Lookup(f.ctx, []string{id})
				f.must(err)
				check(streamed.Schema)
				for _, other := range []etl.Document{snapshot.docs[id], *loaded[0]} {
					f.equal([]any{string(other.JSON), other.Schema == streamed.Schema}, []any{string(streamed.JSON), true})
				}
			}
		},
		"HashesAlikeInScanAndStream": func(f *fixture) {
			f.createEveryType(f.supportedTypes(), "t")
			f.exec("ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL", "INSERT INTO t TABLE apart.source")
			f.run()
			f.exec("DELETE FROM t")
			f.equal([]any{ops(f.run()), len(f.docs)}, []any{strings.TrimSpace(strings.Repeat("delete ", typeRows)), 0})
		},
		"DomainsOfArrays": func(f *fixture) {
			f.exec("CREATE DOMAIN grid AS numeric(4, 1)[][]; CREATE DOMAIN line AS int[]", "CREATE TABLE t (id int PRIMARY KEY, g grid, lines public.line[])",
				`INSERT INTO t VALUES (1, '{{1.5}}', '{"{1,2}","{3}"}')`)
			f.run()
			f.exec("INSERT INTO t SELECT 2, g, lines FROM t")
			f.run()
			for id, doc := range f.docs {
				fields := doc.Schema.Fields()
				f.equal([]string{fields[1].Type(), fields[2].Type()}, []string{"list<list<decimal(4, 1)>>", "list<list<int32>>"})
				f.contains(f.json(id), `"g":[[1.5]],"lines":[[1,2],[3]]`)
			}
		},
		"NullOfJSON": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, a jsonb, b json)", "INSERT INTO t VALUES (1, 'null', NULL), (2, NULL, 'null'), (3, '\"null\"', NULL)")
			f.run()
			for id, want := range map[string][]bool{"t/1": {true, false}, "t/2": {false, true}, "t/3": {false, false}} {
				fields := f.docs[id].Schema.Fields()
				f.equal([]bool{fields[1].NotNull, fields[2].NotNull}, want)
			}
		},
	})
}
