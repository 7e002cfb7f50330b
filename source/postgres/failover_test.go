//go:build integration

package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

// cluster is a primary with a standby, and a task on a failover slot that both have.
type cluster struct {
	*fixture
	standby *testenv.Postgres
	config  postgres.Config
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{fixture: newFixture(t, testenv.StartPostgres(t)), config: postgres.Config{Slot: "survivor"}}
	c.exec(plainTable, products, "SELECT pg_create_logical_replication_slot('survivor', 'pgoutput', failover => true)")
	c.connect(c.url, c.config)
	c.standby = c.server.StartStandby(t)
	// The standby keeps its copy of the slot only once the original has moved past the point where the copying began.
	testenv.Eventually(t, "the standby to have the slot", func() bool {
		c.exec("SELECT pg_log_standby_snapshot()")
		c.run()
		c.awaitStandby()
		return testenv.PSQL(t, c.standbyURL(), "SELECT pg_sync_replication_slots(); SELECT synced AND NOT temporary FROM pg_replication_slots") == "t"
	})
	return c
}

func (c *cluster) standbyURL() string {
	return strings.Replace(c.url, fmt.Sprint(c.server.Port), fmt.Sprint(c.standby.Port), 1)
}

func (c *cluster) awaitStandby() {
	end := c.text("SELECT pg_current_wal_flush_lsn()")
	testenv.Eventually(c, "the standby to catch up", func() bool {
		return testenv.PSQL(c, c.standbyURL(), "SELECT pg_last_wal_replay_lsn() >= '"+end+"'") == "t"
	})
}

// failOver kills the primary, and starts and promotes the standby, which must be stopped.
func (c *cluster) failOver() {
	c.server.Kill(c)
	c.standby.Start(c)
	c.connect(c.standbyURL(), c.config)
	c.exec("SELECT pg_promote()")
}

func TestPromotedStandbyThatLagged(t *testing.T) {
	c := newCluster(t)
	c.standby.Stop(t)
	c.exec("INSERT INTO t SELECT generate_series(1, 100)")
	c.equal(len(c.run()), 100)
	c.failOver()
	for id := 1001; id <= 1300; id++ {
		c.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, repeat('.', 1000))", id))
	}
	c.refusedAs(etl.ErrHistoryLost, "never had")

	c.req.From = nil
	clear(c.docs)
	c.run()
	c.exec("INSERT INTO t VALUES (0)")
	c.equal(c.run(), lines("put t/0"))
	c.mirrors("t")
}

func TestPromotedStandbyThatHadEverythingDelivered(t *testing.T) {
	c := newCluster(t)
	c.exec("INSERT INTO t VALUES (1)")
	c.req.Memory = 0 // lookups go to the server
	d := c.open()
	d.lookup("products/1")
	d.follow()
	c.exec("INSERT INTO t VALUES (2)")
	c.awaitStandby()
	c.standby.Stop(t)
	// A lookup is ahead of the feed, and sees a change that the failover undoes.
	c.exec("UPDATE products SET name = 'lost' WHERE id = 1")
	c.equal(d.lookup("products/1"), []string{`{"id":1,"name":"lost"}`})
	d.close()

	c.failOver()
	c.exec("INSERT INTO t VALUES (3)")
	c.equal(c.run(), lines("put t/2, put t/3, mark products, put products/1, put products/2, sweep products"))
	c.equal(c.json("products/1"), `{"id":1,"name":"tea"}`)
	c.exec("INSERT INTO t VALUES (4)")
	c.equal(c.run(), lines("put t/4"))
}

func TestAnotherClusterWithTheSameSlot(t *testing.T) {
	t.Parallel()
	f, other := newFixture(t, testenv.StartPostgres(t)), newFixture(t, testenv.StartPostgres(t))
	config := postgres.Config{Slot: "s", Publication: "p"}
	for _, each := range []*fixture{f, other} {
		each.exec(plainTable, "CREATE PUBLICATION p FOR ALL TABLES", "SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
	}
	f.connect(f.url, config)
	f.exec("INSERT INTO t SELECT generate_series(1, 100)")
	f.run()
	f.connect(other.url, config)
	f.exec("INSERT INTO t SELECT generate_series(1, 5000)")
	f.refusedAs(etl.ErrHistoryLost, "has followed the cluster")
}
