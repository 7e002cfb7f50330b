package main

import (
	"fmt"
	"testing"

	"github.com/etl/etl/etltest"
)

func TestConformance(t *testing.T) {
	etltest.TestSource(t, func(*testing.T) etltest.SourceHarness {
		journal := new(Journal)
		return etltest.SourceHarness{
			Source:     Source{Journal: journal, Collection: "Items"},
			Collection: "Items",
			Documents:  600, // a few batches
			Put: func(key int, value string) string {
				id := fmt.Sprint("items/", key)
				journal.Append(id, fmt.Appendf(nil, `{"value": %q}`, value))
				return id
			},
			Delete: func(key int) { journal.Append(fmt.Sprint("items/", key), nil) },
		}
	})
}
