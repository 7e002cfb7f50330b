package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/source/mongo"
	"github.com/etl/etl/source/postgres"
)

const synopsis = `Usage:
  etl run  --source PATH|URL [--collection NAME] [--script FILE.js] --to DIR|s3://BUCKET/PREFIX|sqs: --state DIR
  etl test --source PATH|URL [--collection NAME] [--script FILE.js]
`

const usage = synopsis + `
run delivers what has changed since its last run, and ends when it has caught up.
test prints the rows, their columns' types and the script's output(), and writes nothing.

Flags of both:
  --source PATH|URL              a file or folder of JSON or CSV, postgres://... or mongodb://...
  --collection NAME              the collection or table to read; repeatable; without it, all
  --exclude TABLE[.COLUMN]       leave it out; repeatable
  --script FILE.js               the transform; without it, each collection is mirrored to a table
  --aggregate NAME=FILE.js       keep a map-reduce, and offer its results as collection NAME; repeatable
  --custom-partition-value TEXT  the script's $customPartitionValue

Flags of files:
  --id-field [COLLECTION=]NAME   the field, or several with commas, that identifies a record (id or _id)
  --no-id                        make each record a row of its own, even if it has an id
  --records PATH                 where the records lie in a wrapping object, such as data or result.items
  --csv-separator C              one character, or tab; this and the rest are usually found from the file
  --csv-decimal . or ,           the decimal mark
  --csv-header LINE              the line that names the columns
  --csv-columns A,B,C            the columns' names, for a file without a header
  --csv-encoding NAME            such as windows-1252 (UTF-8)

Flags of run:
  --to DIR|s3://BUCKET/PREFIX    where the tables go; repeatable
  --to sqs:                      send CloudEvents to the queues that the script names instead
  --state DIR                    where the run keeps its position
  --follow                       go on delivering changes until interrupted
  --every CRON                   run now and then on a schedule (UTC) until interrupted
  --new-only                     on the first run, skip the documents that exist already
  --reset                        transform every document again; rebuilds a table whose folder is deleted
  --retry-dead-letters           transform the documents that failed again
  --max-failures N               stop when N documents of a collection newly fail (100); -1 lets all failures through

Flags of tables:
  --history                      append every version, instead of keeping the tables current
  --compact                      with --history, merge the small files of plain tables
  --nested                       store a script's objects and arrays as structs and lists, not as JSON
  --id-column TABLE=NAME         rename a table's _id column; repeatable
  --delta                        write Delta Lake tables
  --deletion-vectors             with --delta, mark an update's old rows instead of rewriting their files
  --iceberg                      write Iceberg tables
  --catalog URL|glue             with --iceberg, list them in a REST catalog or in AWS Glue
  --namespace NAME               the catalog's namespace (etl)
  --retention DURATION           how long Delta and Iceberg keep replaced files, such as 24h
  --path-style                   put the S3 bucket in the URL's path, not in its host name

A REST catalog's secret comes from ETL_CATALOG_TOKEN, or ETL_CATALOG_CREDENTIAL (id:secret).
AWS settings come from the SDK's usual chain, AWS_ENDPOINT_URL included.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 done with new dead letters or without a table that cannot be followed.
`

type options struct {
	test                                  bool
	source, script, state, partitionValue string
	collections, exclude, to              []string
	aggregates, idColumns                 []pair
	follow, newOnly, reset, retry         bool
	maxFailures                           int
	schedule                              etl.Schedule

	files file.Config

	// tables holds the settings that all table formats share, and Delta's.
	tables             parquet.Config
	iceberg, pathStyle bool
	catalog, namespace string

	from etl.Source
	sink etl.Sink
}

type pair struct{ name, value string }

func parseOptions(args []string) (*options, error) {
	if len(args) == 0 {
		return nil, errors.New("a command is missing")
	}
	o := &options{test: args[0] == "test"}
	switch args[0] {
	case "run", "test":
	case "help", "-h", "-help", "--help":
		return nil, flag.ErrHelp
	default:
		return nil, fmt.Errorf("unknown command %q", args[0])
	}
	flags := o.flags()
	if err := flags.Parse(args[1:]); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	var err error
	for _, step := range []func() error{o.check, o.chooseSource, o.chooseSink} {
		if err = step(); err != nil {
			break
		}
	}
	return o, err
}

// flags are the same for both commands, so that a run can be tried by changing one word.
func (o *options) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("etl", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for name, text := range map[string]*string{
		"source": &o.source, "script": &o.script, "state": &o.state, "custom-partition-value": &o.partitionValue,
		"catalog": &o.catalog, "namespace": &o.namespace, "records": &o.files.Records,
		"csv-separator": &o.files.CSV.Separator, "csv-decimal": &o.files.CSV.Decimal, "csv-encoding": &o.files.CSV.Encoding,
	} {
		given := false
		flags.Func(name, "", func(value string) error {
			if given {
				return errors.New("it may be given only once")
			}
			if value == "" && name == "script" {
				return errors.New("it is empty") // An unset shell variable must not turn the job into a mirror.
			}
			*text, given = value, true
			return nil
		})
	}
	for name, list := range map[string]*[]string{"collection": &o.collections, "exclude": &o.exclude, "to": &o.to} {
		flags.Func(name, "", func(value string) error {
			if value == "" {
				return errors.New("it is empty")
			}
			*list = append(*list, value)
			return nil
		})
	}
	for name, list := range map[string]*[]pair{"aggregate": &o.aggregates, "id-column": &o.idColumns} {
		flags.Func(name, "", func(text string) error {
			name, value, _ := strings.Cut(text, "=")
			if name == "" || value == "" {
				return errors.New("it needs a name, = and a value")
			}
			if slices.ContainsFunc(*list, func(p pair) bool { return strings.EqualFold(p.name, name) }) {
				return fmt.Errorf("%s is given twice", name)
			}
			*list = append(*list, pair{name, value})
			return nil
		})
	}
	for name, set := range map[string]*bool{
		"history": &o.tables.History, "compact": &o.tables.CompactHistory, "nested": &o.tables.Nested,
		"delta": &o.tables.Delta, "deletion-vectors": &o.tables.DeletionVectors, "iceberg": &o.iceberg, "path-style": &o.pathStyle,
		"no-id": &o.files.NoID, "follow": &o.follow, "new-only": &o.newOnly, "reset": &o.reset, "retry-dead-letters": &o.retry,
	} {
		flags.BoolVar(set, name, false, "")
	}
	flags.IntVar(&o.maxFailures, "max-failures", 0, "")
	flags.IntVar(&o.files.CSV.HeaderLine, "csv-header", 0, "")
	flags.Func("csv-columns", "", func(names string) error {
		o.files.CSV.Columns = strings.Split(names, ",")
		return nil
	})
	flags.Func("id-field", "", func(value string) error {
		prefix := value[:strings.Index(value, "=")+1] // The collection, if there is one, goes for each field.
		for name := range strings.SplitSeq(value[len(prefix):], ",") {
			o.files.IDField = append(o.files.IDField, prefix+name)
		}
		return nil
	})
	flags.DurationVar(&o.tables.Retention, "retention", 0, "")
	flags.Func("every", "", func(expr string) (err error) {
		o.schedule, err = etl.Cron(expr, nil)
		return err
	})
	return flags
}

func (o *options) check() error {
	switch {
	case o.source == "":
		return errors.New("--source is required")
	case !o.test && len(o.to) == 0:
		return errors.New("--to is required")
	case !o.test && o.state == "":
		return errors.New("--state is required")
	case o.follow && o.schedule != nil:
		return errors.New("--follow and --every exclude each other")
	}
	for _, a := range o.aggregates {
		// The name is also that of a folder in the state.
		if strings.ContainsFunc(a.name, func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Digit) && r != '_' && r != '-' }) {
			return fmt.Errorf("--aggregate: the name %q may have only letters, digits, _ and -", a.name)
		}
	}
	if slices.Contains(o.collections, "*") {
		o.collections = nil
	}
	return nil
}

// scheme returns that of a URL, and "" for a path.
func scheme(text string) string {
	if scheme, _, ok := strings.Cut(text, "://"); ok && !strings.ContainsAny(scheme, `/\ =`) {
		return strings.ToLower(scheme)
	}
	return ""
}

func (o *options) chooseSource() error {
	switch s := scheme(o.source); s {
	case "":
		folder := file.NewWith(o.source, o.files)
		o.from = folder
		return folder.Validate()
	case "postgres", "postgresql":
		o.from = postgres.New(postgres.Config{URL: o.source})
	case "mongodb", "mongodb+srv":
		o.from = mongo.New(mongo.Config{URL: o.source})
	default:
		return fmt.Errorf("--source takes a path, postgres:// or mongodb://, and not %s://", s)
	}
	if !reflect.ValueOf(o.files).IsZero() {
		return errors.New("--id-field, --no-id, --records and the --csv flags are for files, not for a database")
	}
	return nil
}
