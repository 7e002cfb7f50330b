package file_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform"
)

// entry is a record. Few values keep keyless records alike, and the last of them makes a CSV column text.
type entry struct {
	id, value string
	padding   int
}

func entryValues() []string { return []string{"1", "2", "3.5", "04"} }

// archive changes at random a folder with a file of each format, with and without keys.
type archive struct {
	*folder
	rng   *rand.Rand
	files map[string][]entry
}

func archiveNames() []string {
	return []string{"1/orders.csv", "2/orders.tsv.zst", "3/orders.json", "events.jsonl", "more/events.jsonl.gz", "places.geojson", "users.json", "visits.csv"}
}

func isKeyless(name string) bool { return !strings.Contains(name, "orders") && name != "users.json" }

func (a *archive) render(name string) string {
	each := func(format, between string) string {
		var texts []string
		for _, e := range a.files[name] {
			texts = append(texts, fmt.Sprintf(format, e.id, e.value, strings.Repeat("x", e.padding)))
		}
		return strings.Join(texts, between)
	}
	switch name {
	case "1/orders.csv":
		return "ID;v;pad\r\n" + strings.ReplaceAll(each("%s;%s;%s\r\n", ""), ".", ",")
	case "2/orders.tsv.zst":
		return zstded(a.t, "id\tv\tpad\n"+each("%s\t%s\t%s\n", ""))
	case "3/orders.json":
		return `{"data":[` + each(`{"id":%s,"v":%q,"pad":%q}`, ",") + `],"next":null}`
	case "events.jsonl":
		return each(`{"v":%[2]q,"pad":%[3]q}`+"\n", "")
	case "more/events.jsonl.gz":
		return gzipped(a.t, each(`{"v":%[2]q,"pad":%[3]q}`+"\n", ""))
	case "places.geojson":
		return `{"type":"FeatureCollection","features":[` + each(`{"type":"Feature","v":%[2]q,"pad":%[3]q}`, ",\n") + "]}"
	case "users.json":
		return each(`{"_id":{"$numberLong":%q},"v":{"$symbol":%q},"pad":%q}`, "\n")
	}
	return "v\tpad\n" + each("%[2]s\t%[3]s\n", "")
}

func (a *archive) mutate() {
	name := archiveNames()[a.rng.IntN(len(archiveNames()))]
	old := a.files[name]
	at := a.rng.IntN(len(old) + 1)
	switch a.rng.IntN(8) {
	case 0:
		a.files[name] = old[:at]
	case 1:
		a.files[name] = slices.Delete(old, at, min(at+1, len(old)))
	case 2:
		for i := range old {
			old[i].value = a.entry().value
		}
	case 3:
		a.files[name] = slices.Insert(old, at, a.entry())
	default:
		for range 1 + a.rng.IntN(12) {
			a.files[name] = append(a.files[name], a.entry())
		}
	}
	a.write(name, a.render(name))
}

func (a *archive) entry() entry {
	e := entry{id: fmt.Sprint(a.rng.IntN(20)), value: entryValues()[a.rng.IntN(3)]}
	if a.rng.IntN(30) == 0 {
		e.value = entryValues()[3]
	}
	if a.rng.IntN(15) == 0 {
		e.padding = 70_000
	}
	return e
}

// truth returns the rows without their ids, in order.
func (a *archive) truth() (rows []string) {
	keyed := map[string]string{}
	for _, name := range archiveNames() {
		collection, _, _ := strings.Cut(path.Base(name), ".")
		for _, e := range a.files[name] {
			if isKeyless(name) {
				rows = append(rows, collection+" "+e.value)
			} else {
				keyed[collection+"/"+e.id] = collection + " " + e.value
			}
		}
	}
	return slices.Sorted(slices.Values(slices.AppendSeq(rows, maps.Values(keyed))))
}

func (a *archive) runTask(state etl.Store, sink *currentTable, joins bool) error {
	show := func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		row := doc.Collection + " " + doc.Get("v").Raw()
		if joins {
			other, err := out.Load(ctx, "users/"+doc.Get("v").Value().String())
			if other != nil {
				row += " " + other.Get("v").Raw()
			}
			out.Fail(err)
		}
		out.Log(row)
		return nil
	}
	task, err := etl.NewTask(etl.Config{
		Source: hastySource{file.NewWith(a.dir, file.Config{Records: "data"}), a.req.Memory}, Sink: sink, State: state, BatchSize: 2,
		Logger: slog.New(slog.DiscardHandler), Retry: etl.Retry{Attempts: 1}, Transforms: []etl.Transform{{Transformer: transform.Func(show)}},
	})
	must(a.t, err)
	_, err = task.RunOnce(a.t.Context())
	must(a.t, task.Close())
	return err
}

func TestEveryFormatEndsEqualToAFreshRun(t *testing.T) {
	t.Parallel()
	var wg sync.WaitGroup
	defer wg.Wait()
	for seed := range uint64(4) {
		wg.Go(func() {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				a := &archive{folder: newFolder(t), rng: rand.New(rand.NewPCG(seed, 2)), files: map[string][]entry{}}
				a.req.Memory = []int64{1 << 10, 32 << 20}[seed%2]
				a.runAndKill(seed%4 > 1)
			})
		})
	}
}

func (a *archive) runAndKill(joins bool) {
	sink := &currentTable{rows: map[string]string{}}
	for step := range 30 {
		for range 1 + a.rng.IntN(5) {
			a.mutate()
		}
		if name := archiveNames()[a.rng.IntN(len(archiveNames()))]; len(a.files[name]) > 0 && a.rng.IntN(10) == 0 {
			text := a.render(name)
			a.write(name, text[:a.rng.IntN(len(text))])
			_ = a.runTask(a.req.State, sink, joins) // Whatever it makes of half a file must not last.
			a.write(name, text)
		}
		sink.lives = a.rng.IntN(2) * (1 + a.rng.IntN(4))
		err := a.runTask(a.req.State, sink, joins)
		if errors.Is(err, errKilled) {
			continue
		}
		fresh := &currentTable{rows: map[string]string{}}
		must(a.t, errors.Join(err, a.runTask(etltest.NewStore(), fresh, joins)))
		if !maps.Equal(sink.rows, fresh.rows) {
			a.t.Fatalf("step %d:\n  got %q\nfresh %q", step, sink.rows, fresh.rows)
		}
		var got []string
		for _, row := range sink.rows {
			words := strings.Fields(strings.NewReplacer(`"`, "", ",", ".").Replace(row))
			got = append(got, words[0]+" "+words[1])
		}
		slices.Sort(got)
		same(a.t, got, a.truth())
	}
}
