//go:build integration

package postgres_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

func TestEncodings(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	in := func(encoding, name string, test func(*fixture)) {
		t.Run(encoding+"/"+name, func(t *testing.T) {
			f := newFixture(t, server, "TEMPLATE template0 ENCODING "+encoding)
			source := f.source
			f.connect(f.url+"&client_encoding=UTF8", postgres.Config{}) // for the test's own statements
			f.source, f.expectUnreadable = source, true
			test(f)
		})
	}
	for _, encoding := range []string{"LATIN1", "WIN1252", "SQL_ASCII"} {
		in(encoding, "Accents", accentsEverywhere)
	}
	for _, encoding := range []string{"WIN1252", "SQL_ASCII"} {
		in(encoding, "BadByte", badByteInTheStream)
	}
	in("SQL_ASCII", "BadByteInASnapshot", badByteInASnapshot)
	for _, encoding := range []string{
		"WIN874", "WIN1250", "WIN1251", "WIN1252", "WIN1253", "WIN1254", "WIN1255", "WIN1256", "WIN1257", "WIN1258",
		"LATIN3", "ISO_8859_6", "ISO_8859_7", "ISO_8859_8",
	} {
		in(encoding, "EveryByte", everyByteAsTheServerHasIt)
	}
}

// stored returns SQL for text with the given bytes, which the server does not check.
func stored(hex string) string {
	return fmt.Sprintf(`convert_from('\x%s', current_setting('server_encoding'))`, hex)
}

func accentsEverywhere(f *fixture) {
	f.exec(`CREATE TABLE "café" ("clé" text PRIMARY KEY, "année" text)`, `INSERT INTO "café" VALUES ('à', 'ÿ')`, `CREATE PUBLICATION "été" FOR ALL TABLES`)
	f.source = postgres.New(postgres.Config{URL: f.server.URL(f.text("SELECT current_database()")), Publication: "été"})
	f.req.Collections, f.req.Memory = []string{"café"}, 0
	d := f.open()
	d.catchUp()
	f.exec(`INSERT INTO "café" VALUES ('ü', 'ß')`)
	d.follow()
	want := []string{`{"clé":"à","année":"ÿ"}`, `{"clé":"ü","année":"ß"}`, ""}
	f.equal([]string{f.json("café/à"), f.json("café/ü"), ""}, want)
	f.equal(d.lookup("café/à", "café/ü", "café/😀"), want)
}

func badByteInTheStream(f *fixture) {
	f.exec("CREATE TABLE t (id int PRIMARY KEY, n int, v text)", "INSERT INTO t VALUES (1, 0, 'a')")
	f.run()
	f.exec("INSERT INTO t VALUES (2, 0, "+stored("619d")+"), (3, 0, 'c'), (4, 0, "+largeText+" || "+stored("9d")+")", "UPDATE t SET n = 1 WHERE id = 4")
	for _, memory := range []int64{0, 32 << 20} {
		g := *f
		g.req.Memory = memory
		d := g.open()
		d.catchUp()
		f.equal(g.log[1:], lines("unreadable t/2, put t/3, unreadable t/4, unreadable t/4"))
		d.refuses("t/2", "t/2")
		f.equal(d.lookup("t/3", "t/9"), []string{`{"id":3,"n":0,"v":"c"}`, ""})
		d.close()
		f.req.Epoch = g.req.Epoch
	}
	f.exec("UPDATE t SET v = 'mended' WHERE id IN (2, 4)")
	f.run()
	f.mirrors("t")
}

func badByteInASnapshot(f *fixture) {
	f.exec("CREATE TABLE t (id text PRIMARY KEY, v text)", "INSERT INTO t VALUES ('1', "+stored("ff")+"), ("+stored("ff")+", 'b'), ('3', 'c')")
	f.req.Shard = etl.Shard{Count: 2}
	f.equal(f.run(), lines(`unreadable t/1, unreadable t/"\xff", put t/3`))
	f.exec("DELETE FROM t WHERE v = 'b'")
	f.equal(f.run(), lines(`delete t/"\xff"`))
}

// The source decodes the stream of some encodings itself, and must agree with the server, which decodes scans and lookups.
func everyByteAsTheServerHasIt(f *fixture) {
	f.exec(plainTable, `CREATE FUNCTION as_utf8(v text) RETURNS bytea LANGUAGE plpgsql AS
		'BEGIN RETURN convert_to(v, ''UTF8''); EXCEPTION WHEN untranslatable_character THEN RETURN NULL; END'`)
	f.run()
	f.exec("INSERT INTO t SELECT i, chr(i) FROM generate_series(1, 255) i")
	log := f.run()
	for i := 1; i <= 255; i++ {
		var want []byte
		f.must(f.pool.QueryRow(f.ctx, "SELECT as_utf8(v) FROM t WHERE id = $1", i).Scan(&want))
		id := fmt.Sprint("t/", i)
		var got struct{ V string }
		if !slices.Contains(log, "unreadable "+id) {
			f.must(json.Unmarshal([]byte(f.json(id)), &got))
		}
		// This Hebrew point joined its code page after the server's table was made.
		if got.V != string(want) && got.V != "\u05ba" {
			f.Errorf("the byte %#x is %+q, and the server has %+q", i, got.V, want)
		}
	}
}
