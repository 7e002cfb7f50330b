package iceberg_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest/icebergtest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/iceberg/glue"
	"github.com/etl/etl/sink/iceberg/rest"
	"github.com/etl/etl/sink/parquet"
)

// versionedGlue is a Glue catalog of one table. Unlike moto, it refuses an update of a version that is not the last.
type versionedGlue struct {
	mu        sync.Mutex
	table     map[string]any
	version   int
	conflicts int
	// beforeUpdate is called once, when the next update has arrived and is not yet applied.
	beforeUpdate func()
	// loseReply makes the next update take effect, and yet look like a failure.
	loseReply bool
}

func startGlue(t *testing.T) (*versionedGlue, iceberg.Config) {
	g := new(versionedGlue)
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)
	testenv.IsolateAWS(t, server.URL)
	return g, iceberg.Config{Catalog: glue.New(glue.Config{})}
}

func (g *versionedGlue) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		TableInput map[string]any
		VersionID  string `json:"VersionId"`
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	operation := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AWSGlue.")
	g.mu.Lock()
	defer g.mu.Unlock()
	if before := g.beforeUpdate; operation == "UpdateTable" && before != nil {
		g.beforeUpdate = nil
		g.mu.Unlock()
		before()
		g.mu.Lock()
	}
	fail := func(code string) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"__type": %q}`, code)
	}
	switch {
	case operation == "GetDatabase":
		fmt.Fprint(w, `{"Database": {"Name": "etl"}}`)
	case operation == "GetTable" && g.table == nil:
		fail("EntityNotFoundException")
	case operation == "GetTable":
		_ = json.NewEncoder(w).Encode(map[string]any{"Table": g.table})
	case operation == "UpdateTable" && request.VersionID != strconv.Itoa(g.version):
		g.conflicts++
		fail("ConcurrentModificationException")
	default:
		g.version++
		g.table = request.TableInput
		g.table["DatabaseName"], g.table["VersionId"] = "etl", strconv.Itoa(g.version)
		if g.loseReply {
			g.loseReply = false
			fail("InvalidInputException")
			return
		}
		fmt.Fprint(w, "{}")
	}
}

func (g *versionedGlue) change(do func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	do()
}

func (g *versionedGlue) open(t *testing.T, dir string) *icebergtest.Table {
	g.mu.Lock()
	defer g.mu.Unlock()
	return icebergtest.OpenVersion(t, filesIn(dir), "T", g.table["Parameters"].(map[string]any)["metadata_location"].(string))
}

func TestGlueConflictAndLostReply(t *testing.T) {
	g, cfg := startGlue(t)
	shards, m := newShards(t, t.TempDir(), cfg, 2), model{}
	shards[0].commit(m.put("a1", 1))
	shards[1].commit(m.put("a2", 2))

	must(t, shards[1].decide(etl.Checkpoint{}, m.put("a2", -2)))
	var overtaking error
	g.change(func() { g.beforeUpdate = func() { overtaking = shards[1].finish() } })
	shards[0].commit(m.put("a1", -1))
	g.change(func() {
		if overtaking != nil || g.conflicts != 1 {
			t.Errorf("%d conflicts, and the error %v", g.conflicts, overtaking)
		}
		g.loseReply = true
	})
	shards[0].commit(m.put("a3", 3))
	table := g.open(t, shards[0].dir)
	wantLines(t, linesOf(table), m.lines())
	if table.LastSequenceNumber() != 5 {
		t.Errorf("5 commits made %d snapshots", table.LastSequenceNumber())
	}
}

func TestCatalogCannotChange(t *testing.T) {
	g, cfg := startGlue(t)
	without := newRig(t, t.TempDir(), iceberg.Config{})
	without.commit(put("1", "a", v(1)))
	without.stop()
	without.cfg.Catalog = cfg.Catalog
	wantError(t, without.try(put("2", "a", v(2))), "another catalog")

	with := newRig(t, t.TempDir(), cfg)
	with.commit(put("1", "a", v(1)))
	with.stop()
	with.cfg.Catalog = nil
	wantError(t, with.try(put("2", "a", v(2))), "another catalog")
	wantLines(t, linesOf(g.open(t, with.dir)), []string{"T/p=a _id=1 v=1"})

	wantError(t, newRig(t, t.TempDir(), cfg).try(put("1", "a", v(1))), "belongs at", "another namespace")
	must(t, os.RemoveAll(filepath.Join(with.dir, "T")))
	wantError(t, newRig(t, with.dir, cfg).try(put("1", "a", v(1))), "drop the table from the catalog")
}

func TestRESTErrorsHoldNoSecret(t *testing.T) {
	const secret = "hunter2/+"
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	// The server answers with the status in the path, and quotes the request.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:4])
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Location", elsewhere.URL)
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"error": {"message": %q}}`, "you sent "+r.Header.Get("Authorization")+string(body))
	}))
	defer server.Close()
	closed := fmt.Sprint("http://127.0.0.1:", testenv.FreePort(t))
	for _, c := range []struct {
		cfg  rest.Config
		is   error
		want string
	}{
		{rest.Config{URL: server.URL + "/401", Token: secret}, etl.ErrDenied, "token"},
		{rest.Config{URL: server.URL + "/403", Token: secret}, etl.ErrDenied, "rights"},
		{rest.Config{URL: server.URL + "/400", Credential: "me:" + secret}, etl.ErrDenied, "Config.Credential"},
		{rest.Config{URL: server.URL + "/500", Token: secret}, nil, "you sent Bearer [secret]"},
		{rest.Config{URL: server.URL + "/307", Token: secret}, nil, "redirect"},
		{rest.Config{URL: closed, Token: secret}, etl.ErrUnreachable, closed},
		{rest.Config{URL: closed, Credential: "me:" + secret}, etl.ErrUnreachable, closed},
	} {
		err := iceberg.New(iceberg.Config{To: []parquet.Destination{parquet.Dir(t.TempDir())}, Catalog: rest.New(c.cfg)}).Ping(t.Context())
		wantError(t, err, c.want)
		if c.is != nil && !errors.Is(err, c.is) {
			t.Errorf("%v does not match %v", err, c.is)
		}
		if printed := fmt.Sprintf("%v %+v %#v %#v", err, c.cfg, c.cfg, rest.New(c.cfg)); strings.Contains(printed, "hunter2") {
			t.Errorf("the secret shows in %s", printed)
		}
	}
}

func TestRESTSendsItsCredentials(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/token" && r.FormValue("client_secret") == "secret" && r.FormValue("scope") == "all":
			fmt.Fprint(w, `{"access_token": "issued", "token_type": "bearer"}`)
		case r.Header.Get("Authorization") != "Bearer issued", r.URL.Path == "/v1/config" && r.FormValue("warehouse") != "a&b":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprint(w, "{}")
		}
	}))
	defer server.Close()
	for _, cfg := range []rest.Config{
		{URL: server.URL + "?warehouse=a%26b", Token: "issued"},
		{URL: server.URL, Warehouse: "a&b", Credential: "me:secret", Scope: "all", TokenURL: server.URL + "/token"},
	} {
		must(t, iceberg.New(iceberg.Config{To: []parquet.Destination{parquet.Dir(t.TempDir())}, Catalog: rest.New(cfg)}).Ping(t.Context()))
	}
}

func TestViewsNameTheTableInItsCatalog(t *testing.T) {
	_, cfg := startGlue(t)
	r := newRig(t, t.TempDir(), cfg)
	r.commit(put("1", "a", etl.F("at", etl.String("2024-01-02T03:04:05Z")), etl.F("o", etl.JSON(`{"when":["2024-01-02T03:04:05Z"],"n":1.5}`))))
	for dialect, want := range map[parquet.Dialect]string{
		parquet.DuckDB: "SELECT *\n" + `FROM "iceberg"."etl"."T"`,
		parquet.Athena: `SELECT "_id", "_lastModifiedTime", CAST("at" AS timestamp) AS "at", ` +
			`CAST("o" AS row("n" double, "when" array(timestamp))) AS "o", "p"` + "\n" + `FROM "etl"."T"`,
	} {
		statements, err := iceberg.New(r.cfg).Views(t.Context(), parquet.ViewConfig{Table: "T", Name: "v", Dialect: dialect})
		must(t, err)
		wantLines(t, statements, []string{"CREATE OR REPLACE VIEW \"v\" AS\n" + want})
	}
	_, err := iceberg.New(iceberg.Config{To: r.cfg.To}).Views(t.Context(), parquet.ViewConfig{Table: "T", Dialect: parquet.Athena})
	wantError(t, err, "must be in a catalog")
}
