package file_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/file"
)

func item(key int, value string) (id, text string) {
	id = fmt.Sprintf("items/%d", key)
	return id, fmt.Sprintf(`{"id":%q,"value":%q,"pad":"%s"}`, id, value, strings.Repeat("x", 30_000))
}

func TestConformance(t *testing.T) {
	t.Parallel()
	appending := func(name string, encode func(testing.TB, string) string) func(*testing.T) etltest.SourceHarness {
		return func(t *testing.T) etltest.SourceHarness {
			f := newFolder(t)
			return etltest.SourceHarness{
				Source: file.New(f.dir), Collection: "Items",
				Put: func(key int, value string) string {
					id, text := item(key, value)
					f.add(name, encode(t, text+"\n"))
					return id
				},
				Delete: func(key int) { f.add(name, encode(t, lines(fmt.Sprintf("-items/%d", key)))) },
			}
		}
	}
	// These mostly wait for files to settle, so more run at once than t.Parallel would allow.
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, setup := range map[string]func(*testing.T) etltest.SourceHarness{
		"lines": appending("Items.jsonl", func(_ testing.TB, text string) string { return text }),
		"gzip":  appending("Items.jsonl.gz", gzipped),
		"shared ids": func(t *testing.T) etltest.SourceHarness {
			f := newFolder(t)
			f.write("Colours.jsonl", lines("shared=red"))
			f.write("Sizes.jsonl", lines("shared=large"))
			return etltest.SourceHarness{
				Source: file.New(f.dir), Collection: "Items", BadID: "shared",
				Put: func(key int, value string) string {
					_, text := item(key, value)
					f.add("Items.jsonl", strings.Replace(text, "items/", "", 1)+"\n")
					return fmt.Sprint(key)
				},
				Delete: func(key int) { f.add("Items.jsonl", lines(fmt.Sprint("-", key))) },
				Alias:  func(key int) string { return fmt.Sprint("Items/", key) },
			}
		},
		"array": func(t *testing.T) etltest.SourceHarness {
			f, items := newFolder(t), map[int]string{}
			save := func() {
				var texts []string
				for _, key := range slices.Sorted(maps.Keys(items)) {
					texts = append(texts, items[key])
				}
				f.write(".new", "["+strings.Join(texts, ",\n")+"]")
				must(t, os.Rename(f.path(".new"), f.path("Items.json")))
			}
			return etltest.SourceHarness{
				Source: file.New(f.dir), Collection: "Items", Documents: 6,
				Put: func(key int, value string) (id string) {
					id, items[key] = item(key, value)
					save()
					return id
				},
				Delete: func(key int) {
					delete(items, key)
					save()
				},
			}
		},
	} {
		wg.Go(func() { t.Run(name, func(t *testing.T) { etltest.TestSource(t, setup) }) })
	}
}
