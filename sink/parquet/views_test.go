package parquet_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/partition"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

type viewedSale struct {
	Year  *int   `etl:"year,partition"`
	Zone  string `etl:"zone,partition"`
	Net   int
	Count uint64 `etl:"it's \"a\" count"`
	At    time.Time
	Blank etl.Value
}

// salesOf writes the items of a document's field as rows.
func salesOf(table, field string) etl.Transform {
	sales := transform.NewTable[viewedSale](table)
	return etl.Transform{Name: field, Transformer: transform.Typed(func(_ context.Context, doc *map[string][]viewedSale, out *etl.Output) error {
		for _, sale := range (*doc)[field] {
			sales.Write(out, &sale)
		}
		return nil
	})}
}

// viewLake is a task whose tables get views.
type viewLake struct {
	*memory.Source
	t    *testing.T
	sink *parquet.Sink
	task *etl.Task
}

func newViewLake(t *testing.T, dir string, cfg parquet.Config, transforms ...etl.Transform) *viewLake {
	t.Helper()
	cfg.To = []parquet.Destination{parquet.Dir(dir)}
	l := &viewLake{Source: memory.New(), t: t, sink: parquet.New(cfg)}
	var err error
	if l.task, err = etl.NewTask(etl.Config{Source: l.Source, Sink: l.sink, State: etltest.NewStore(), Transforms: transforms}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.task.Close() })
	return l
}

func (l *viewLake) run() {
	l.t.Helper()
	if _, err := l.task.RunOnce(l.t.Context()); err != nil {
		l.t.Fatal(err)
	}
}

func (l *viewLake) views(cfg parquet.ViewConfig) string {
	l.t.Helper()
	statements, err := l.sink.Views(l.t.Context(), cfg)
	if err != nil {
		l.t.Fatal(err)
	}
	return strings.Join(statements, ";\n") + ";\n"
}

func TestAthenaViews(t *testing.T) {
	const columns = `"_id", "_lastModifiedTime", "Net", CAST("it's ""a"" count" AS decimal(20,0)) + ` +
		`IF("it's ""a"" count" < 0, CAST('18446744073709551616' AS decimal(20,0)), 0) AS "it's ""a"" count", `
	for want, cfg := range map[string]parquet.Config{
		"DROP TABLE IF EXISTS `Sales_files`;\nCREATE EXTERNAL TABLE `Sales_files` (\n" +
			"  `_id` string,\n  `_lastModifiedTime` bigint,\n  `Net` bigint,\n  `it's \"a\" count` bigint,\n  `At` timestamp\n)\n" +
			"PARTITIONED BY (`year` bigint, `zone` string)\nSTORED AS PARQUET\nLOCATION 's3://bucket/o\\'lake/Sales/'\n" +
			"TBLPROPERTIES ('parquet.column.index.access' = 'false');\nMSCK REPAIR TABLE `Sales_files`;\n" +
			"CREATE OR REPLACE VIEW \"Sales\" AS\nSELECT " + columns + `"At", CAST(NULL AS varchar) AS "Blank", "year", "zone"` + "\nFROM \"Sales_files\";\n": {},
		"DROP TABLE IF EXISTS `Sales_files`;\nCREATE EXTERNAL TABLE `Sales_files`\nLOCATION 's3://bucket/o\\'lake/Sales/'\n" +
			"TBLPROPERTIES ('table_type' = 'DELTA');\n" +
			"CREATE OR REPLACE VIEW \"Sales\" AS\nSELECT " + columns + `CAST("At" AS timestamp) AS "At", CAST(NULL AS varchar) AS "Blank", "year", "zone"` + "\nFROM \"Sales_files\";\n": {Delta: true},
	} {
		l := newViewLake(t, t.TempDir(), cfg, salesOf("Sales", "a"))
		l.Put("Docs", "1", `{"a":[{"Year":2024,"Zone":"007"},{"Zone":"8"}]}`)
		l.run()
		if got := l.views(parquet.ViewConfig{Table: "sales", Dialect: parquet.Athena, Location: "s3://bucket/o'lake/"}); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

// MSCK REPAIR TABLE would find none of these folders.
func TestAthenaPartitionsAreAddedByName(t *testing.T) {
	l := newViewLake(t, t.TempDir(), parquet.Config{}, salesOf("Sales", "a"),
		etl.Transform{Name: "by", Transformer: transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
			for i := range int64(101) {
				out.Write("By", partition.By(etl.Int(1000+i)))
			}
			return nil
		})})
	l.Put("Docs", "1", `{"a":[{"Year":2024,"Zone":"o'x"},{"Zone":"7"}]}`)
	l.run()
	for table, want := range map[string]string{
		"Sales": ";\nALTER TABLE `Sales_files` ADD IF NOT EXISTS\n" +
			"  PARTITION (`year` = 2024, `zone` = 'o\\'x') LOCATION 's3://b/Sales/year=2024/zone=o%27x/'\n" +
			"  PARTITION (`year` = '__HIVE_DEFAULT_PARTITION__', `zone` = '7') LOCATION 's3://b/Sales/year=__HIVE_DEFAULT_PARTITION__/zone=7/';\n",
		"By": "  PARTITION (`_partition` = 1099) LOCATION 's3://b/By/_partition=1099/';\nALTER TABLE `By_files` ADD IF NOT EXISTS\n" +
			"  PARTITION (`_partition` = 1100) LOCATION 's3://b/By/_partition=1100/';\n",
	} {
		got := l.views(parquet.ViewConfig{Table: table, Dialect: parquet.Athena, Location: "s3://b"})
		if !strings.Contains(got, want) || strings.Contains(got, "MSCK") {
			t.Errorf("got\n%s\nwant it to have\n%s", got, want)
		}
	}
}

func TestViewConfigIsChecked(t *testing.T) {
	l := newViewLake(t, t.TempDir(), parquet.Config{}, salesOf("Sales", "a"))
	l.Put("Docs", "1", `{"a":[{}]}`)
	l.run()
	sum := []parquet.Expression{{Name: "Total", SQL: "sum(Net)"}}
	for want, cfg := range map[string]parquet.ViewConfig{
		"no such table":                      {Table: "Other"},
		`"../Sales"`:                         {Table: "../Sales"},
		"ViewConfig.Dialect":                 {Table: "Sales", Dialect: "oracle"},
		"set ViewConfig.Location":            {Table: "Sales", Dialect: parquet.Athena},
		"set ViewConfig.Name":                {Table: "Sales", Dialect: parquet.Athena, Name: "a`b"},
		"none of the keys":                   {Table: "Sales", PartitionTypes: map[string]etl.Kind{"Net": etl.KindInt64}},
		"cannot be read as binary":           {Table: "Sales", PartitionTypes: map[string]etl.Kind{"year": etl.KindBinary}},
		`Computed[0]: there is a column "ne`: {Table: "Sales", Computed: []parquet.Expression{{Name: "net", SQL: "1"}}},
		"Measures[0] needs a Name and SQL":   {Table: "Sales", Measures: []parquet.Expression{{Name: "Total"}}},
		`GroupBy has "month"`:                {Table: "Sales", GroupBy: []string{"month"}, Measures: sum},
		"ViewConfig.GroupBy needs Measures":  {Table: "Sales", GroupBy: []string{"year"}},
	} {
		if _, err := l.sink.Views(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
