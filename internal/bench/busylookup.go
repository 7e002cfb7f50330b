package main

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform/js"
)

// Every transaction of pgbench changes the branch's balance, which no account reads.
const accountsScript = `
const branch = load('pgbench_branches/' + this.bid);
loadToAccounts(noPartition(), { balance: this.abalance, branch: branch.name });`

// busyLookup counts the refreshes that pgbench causes, where each account loads a field of its branch that never changes.
func busyLookup(r *rig, flags *flag.FlagSet, args []string) {
	scale := flags.Int("scale", 1, "the number of branches, with 100,000 accounts each")
	rate := flags.Int("rate", 100, "transactions a second")
	duration := flags.Duration("duration", 90*time.Second, "how long pgbench runs")
	r.must(flags.Parse(args))

	url, lake := r.startDatabase(), r.TempDir()
	testenv.Run(r, exec.Command("pgbench", "--initialize", "--quiet", fmt.Sprint("--scale=", *scale), url))
	testenv.PSQL(r, url, "ALTER TABLE pgbench_branches ADD name text; UPDATE pgbench_branches SET name = 'branch ' || bid")
	script, err := js.Compile("accounts.js", accountsScript)
	r.must(err)
	task, stop := r.follow(etl.Config{
		Source:     postgres.New(postgres.Config{URL: url}),
		Transforms: []etl.Transform{{Collections: []string{"pgbench_accounts"}, Transformer: script}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(lake)}}),
	})
	before := task.Stats()
	testenv.Run(r, exec.Command("pgbench", "--no-vacuum", fmt.Sprint("--rate=", *rate), fmt.Sprint("--time=", int(duration.Seconds())), url))
	stop()
	_, err = task.RunOnce(context.Background())
	r.must(err)
	after := task.Stats()
	fmt.Printf("busy-lookup: %s transactions, %d accounts transformed, %d refreshes, %d commits\n",
		testenv.PSQL(r, url, "SELECT count(*) FROM pgbench_history"),
		after.Documents-before.Documents, after.Refreshed-before.Refreshed, after.Commits-before.Commits)

	const summary = "concat_ws(' ', count(*), sum(balance), sum(abs(balance)), count(DISTINCT branch))"
	want := testenv.PSQL(r, url, "SELECT "+summary+" FROM (SELECT abalance, bid FROM pgbench_accounts) a (balance, branch)")
	got := testenv.DuckDB[struct{ Summary string }](r, fmt.Sprintf("SELECT %s AS summary FROM '%s'", summary, filepath.Join(lake, "Accounts", "*.parquet")))
	if got[0].Summary != want {
		r.Fatalf("the table has the summary %s, and the database %s", got[0].Summary, want)
	}
}
