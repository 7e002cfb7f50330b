//go:build integration

package postgres_test

import (
	"fmt"
	"testing"

	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	etltest.TestSource(t, func(t *testing.T) etltest.SourceHarness {
		f := newFixture(t, server)
		// Seven rows to a block, so that the snapshot has several positions.
		f.exec("CREATE TABLE items (id int PRIMARY KEY, value text, padding text DEFAULT repeat('.', 1000))")
		return etltest.SourceHarness{
			Source: f.source, Collection: "Items", Documents: 100, BadID: "absent/1",
			Put: func(key int, value string) string {
				_, err := f.pool.Exec(f.ctx, "INSERT INTO items VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET value = $2", key, value)
				f.must(err)
				return fmt.Sprint("items/", key)
			},
			Delete: func(key int) { f.exec(fmt.Sprint("DELETE FROM items WHERE id = ", key)) },
		}
	})
}
