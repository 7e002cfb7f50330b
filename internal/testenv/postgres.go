package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// Postgres is a PostgreSQL server on loopback, ready for logical replication.
// Its superuser "postgres" needs no password; every other role does.
type Postgres struct {
	Port int

	dir       string
	settings  []string
	server    *exec.Cmd
	databases atomic.Int32
}

// StartPostgres starts a server that lasts until the test ends. Settings have the form "name=value".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := newPostgres(t, settings)
	Run(t, p.command(t, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"))
	const access = "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	if err := os.WriteFile(filepath.Join(p.dir, "data", "pg_hba.conf"), []byte(access), 0o600); err != nil {
		t.Fatal(err)
	}
	p.Start(t)
	return p
}

// StartStandby starts a streaming standby of p, ready to copy its failover slots. SELECT pg_promote() promotes it.
func (p *Postgres) StartStandby(t testing.TB) *Postgres {
	t.Helper()
	standby := newPostgres(t, []string{"hot_standby_feedback=on", "wal_receiver_status_interval=1s"})
	Run(t, standby.command(t, "pg_basebackup", "--dbname", p.URL("postgres"), "--write-recovery-conf",
		"--create-slot", "--slot", fmt.Sprint("standby", standby.Port), "--checkpoint=fast", "--no-sync"))
	standby.Start(t)
	return standby
}

// newPostgres returns a server that has no data yet.
func newPostgres(t testing.TB, settings []string) *Postgres {
	t.Helper()
	// Not t.TempDir, whose parent is closed to the user that the server runs as.
	dir, err := os.MkdirTemp("", "etl-postgres-")
	if err != nil {
		t.Fatal(err)
	}
	p := &Postgres{Port: FreePort(t), dir: dir, settings: settings}
	t.Cleanup(func() {
		if p.server != nil {
			p.Kill(t)
		}
		_ = os.RemoveAll(dir)
	})
	return p
}

func (p *Postgres) command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(name, append([]string{"-D", filepath.Join(p.dir, "data")}, args...)...)
	cmd.Dir = p.dir
	if err := unprivileged(cmd); err != nil {
		t.Fatal(err)
	}
	return cmd
}

// Start starts a stopped server again, on the same port, and waits until it accepts connections.
func (p *Postgres) Start(t testing.TB) {
	t.Helper()
	var args []string
	for _, setting := range append([]string{
		"listen_addresses=127.0.0.1", "port=" + strconv.Itoa(p.Port), "unix_socket_directories=",
		"wal_level=logical", "max_replication_slots=100", "max_wal_senders=50", "fsync=off",
	}, p.settings...) {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	server := p.command(t, "postgres", args...)
	server.Stderr = log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	p.server = server
	Eventually(t, "PostgreSQL to start", func() bool {
		text, _ := os.ReadFile(log.Name())
		ready := bytes.Contains(text, []byte("is ready to accept"))
		if !ready && bytes.Contains(text, []byte("database system is shut down")) {
			t.Fatalf("PostgreSQL did not start:\n%s", text)
		}
		return ready
	})
}

// Stop shuts the server down cleanly.
func (p *Postgres) Stop(t testing.TB) { p.stop(t, "fast") }

// Kill ends the server without a checkpoint, so that the next start is a crash recovery.
func (p *Postgres) Kill(t testing.TB) { p.stop(t, "immediate") }

func (p *Postgres) stop(t testing.TB, mode string) {
	t.Helper()
	Run(t, p.command(t, "pg_ctl", "stop", "--no-wait", "--mode="+mode))
	_ = p.server.Wait()
	p.server = nil
}

// URL returns the superuser's address of a database.
func (p *Postgres) URL(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", p.Port, database)
}

// NewDatabase creates an empty database and returns its URL. Options are those of CREATE DATABASE.
func (p *Postgres) NewDatabase(t testing.TB, options ...string) string {
	t.Helper()
	name := fmt.Sprint("db", p.databases.Add(1))
	PSQL(t, p.URL("postgres"), "CREATE DATABASE "+name+" STRATEGY file_copy "+strings.Join(options, " "))
	return p.URL(name)
}

// PSQL runs statements with psql and returns their rows, a line each, with | between the values.
func PSQL(t testing.TB, url, sql string) string {
	t.Helper()
	cmd := exec.Command("psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1", url)
	cmd.Stdin = strings.NewReader(sql)
	cmd.Env = append(os.Environ(), "PGCLIENTENCODING=UTF8")
	return strings.TrimSpace(string(Run(t, cmd)))
}

// LoadNorthwindPostgres makes a table of each Northwind collection, named in
// lower case, with a column for each field under the field's own name. The key
// column "id" holds "1-A" for "products/1-A", so the documents' references resolve.
func LoadNorthwindPostgres(t testing.TB, url string) {
	t.Helper()
	lines, err := os.ReadFile(Shared(t, "northwind", "northwind.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	var docs []json.RawMessage
	for line := range bytes.Lines(lines) {
		docs = append(docs, line)
	}
	array, err := json.Marshal(docs)
	if err != nil {
		t.Fatal(err)
	}
	PSQL(t, url, `
CREATE TEMP TABLE docs AS
SELECT lower(d #>> '{@metadata,@collection}') AS name,
       d - '@metadata' || jsonb_build_object('id', split_part(d #>> '{@metadata,@id}', '/', 2)) AS body
FROM jsonb_array_elements('`+strings.ReplaceAll(string(array), "'", "''")+`') d;

SELECT format('CREATE TABLE %I (%s, PRIMARY KEY (id))', name, string_agg(format('%I %s', key, type), ', ')),
       format('INSERT INTO %1$I SELECT r.* FROM docs, jsonb_populate_record(NULL::%1$I, body) r WHERE docs.name = %1$L', name)
FROM (SELECT name, key, CASE max(nullif(jsonb_typeof(value), 'null'))
             WHEN 'string' THEN CASE WHEN key LIKE '%At' THEN 'timestamp' ELSE 'text' END
             WHEN 'number' THEN 'numeric' WHEN 'boolean' THEN 'boolean' ELSE 'jsonb' END AS type
      FROM docs, jsonb_each(body) GROUP BY name, key) c
GROUP BY name \gexec`)
}
