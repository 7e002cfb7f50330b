//go:build integration

package postgres_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

func TestChanges(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"RowsThatShareAnLSNSurviveACrash": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			var rows strings.Builder
			for i := range 3000 {
				fmt.Fprintln(&rows, i)
			}
			conn, err := f.pool.Acquire(f.ctx)
			f.must(err)
			_, err = conn.Conn().PgConn().CopyFrom(f.ctx, strings.NewReader(rows.String()), "COPY t (id) FROM STDIN")
			conn.Release()
			f.must(err)
			d := f.open()
			for len(f.docs) == 0 {
				if batch := d.next(); len(batch.Changes) > 0 && batch.Position != nil {
					f.Fatal("a position inside a transaction")
				}
			}
			d.close()
			clear(f.docs)
			f.equal(len(f.run()), 3000)
			f.mirrors("t")
		},
		"AHugeTransactionResumesInside": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.exec("INSERT INTO t SELECT generate_series(1, 260000)")
			d := f.open()
			for resumable := false; !resumable || len(f.log) == 0; {
				resumable = d.next().Position != nil
			}
			if len(f.log) == 260000 {
				f.Fatal("no position inside the transaction")
			}
			f.must(d.Ack(f.ctx, f.req.From))
			d.close()
			f.run()
			f.equal([]int{len(f.log), len(f.docs)}, []int{260000, 260000})
		},
		"InsertDuringTheSnapshotAppearsOnce": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t SELECT generate_series(1, 5000)")
			d := f.open()
			d.next()
			f.exec("INSERT INTO t VALUES (0, 'during')")
			d.follow()
			f.equal(len(f.log), 5001)
			f.mirrors("t")
		},
		"ResumedSnapshotRepeatsNoVersion": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t SELECT generate_series(1, 5000)")
			d := f.open()
			for f.req.From == nil {
				d.next()
			}
			d.close()
			f.exec("UPDATE t SET v = 'new' WHERE id IN (1, 4000)", "DELETE FROM t WHERE id = 4001", "VACUUM t", "INSERT INTO t VALUES (0)")
			f.run()
			f.mirrors("t")
			// Of 4000 and 4001 the old versions are gone. 1 has two versions, 4001 a delete, and 0 is new.
			f.equal(len(f.log), 5000-2+4)
		},
		"ResumedSnapshotOfARewrittenTable": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t SELECT generate_series(5000, 1, -1)")
			d := f.open()
			for f.req.From == nil {
				d.next()
			}
			d.close()
			f.exec("CLUSTER t USING t_pkey")
			f.run()
			f.mirrors("t")
		},
		"TableRewrittenBeforeTheSnapshotReachesIt": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t SELECT generate_series(1, 10)")
			d := f.open()
			f.exec("ALTER TABLE t ALTER id TYPE bigint")
			d.catchUp()
			f.mirrors("t")
		},
		"Truncate": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.exec("INSERT INTO t VALUES (1)", "TRUNCATE t", "INSERT INTO t VALUES (2)")
			f.equal(f.run(), lines("put t/1, mark t, sweep t, put t/2"))
			f.mirrors("t")
		},
		"KeyChange": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1, 'a')")
			f.run()
			f.exec("UPDATE t SET id = 2", "ALTER TABLE t REPLICA IDENTITY FULL", "UPDATE t SET id = 3", "UPDATE t SET v = 'b'")
			f.equal(f.run(), lines("delete t/1, put t/2, delete t/2, put t/3, put t/3"))
		},
		"CompositeKeys": func(f *fixture) {
			f.exec(`CREATE TABLE t (b text, a text, PRIMARY KEY (a, b))`, `INSERT INTO t (a, b) VALUES ('x/y', 'z'), ('x', 'y/z'), ('x%2Fy', 'z'), ('', '')`)
			ids := []string{"t/x%2Fy/z", "t/x/y%2Fz", "t/x%252Fy/z", "t//"}
			f.req.Memory = 0 // lookups go to the server
			d := f.open()
			d.catchUp()
			f.equal(slices.Sorted(maps.Keys(f.docs)), slices.Sorted(slices.Values(ids)))
			for i, text := range d.lookup(append(ids, "t/x/y/z", "t/x")...)[:4] {
				f.equal(text, f.json(ids[i]))
			}
			f.exec("DELETE FROM t WHERE a <> 'x'")
			d.follow()
			f.mirrors("t")
		},
		"UniqueIndexAsKey": func(f *fixture) {
			f.exec("CREATE TABLE t (code text NOT NULL, v int); CREATE UNIQUE INDEX i ON t (code) INCLUDE (v); ALTER TABLE t REPLICA IDENTITY USING INDEX i")
			f.run()
			f.exec("INSERT INTO t VALUES ('a/b', 1); DELETE FROM t")
			f.equal(f.run(), lines("put t/a/b, delete t/a/b"))
		},
		"UnchangedLargeValue": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, n int, v text)", "INSERT INTO t SELECT i, 0, "+largeText+" FROM generate_series(1, 40) i")
			f.run()
			for _, identity := range []string{"DEFAULT", "FULL"} {
				f.exec("ALTER TABLE t REPLICA IDENTITY "+identity, "UPDATE t SET n = n + 1", "UPDATE t SET id = -id WHERE id = (SELECT max(id) FROM t)")
				f.run()
				f.mirrors("t")
			}
		},
		"LargeValueOfARowThatIsGone": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, n int, v text)", "INSERT INTO t VALUES (1, 0, "+largeText+")")
			f.run()
			f.exec("UPDATE t SET n = 1", "DELETE FROM t")
			f.equal(f.run(), lines("delete t/1"))
		},
		"LargeValueAsItWasAtTheUpdate": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, n int, v text)")
			f.run()
			f.exec("INSERT INTO t VALUES (1, 0, " + largeText + ")")
			was := f.text("SELECT v FROM t")
			f.exec("UPDATE t SET n = 1", "UPDATE t SET v = 'short'")
			var changes []etl.Change
			for d := f.open(); len(changes) < 3; {
				changes = append(changes, d.next().Changes...)
			}
			f.equal(string(changes[1].JSON), `{"id":1,"n":1,"v":"`+was+`"}`)
		},
		"GeneratedColumns": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED"+
				f.since18(", virtual int GENERATED ALWAYS AS (3 * id))", ")"),
				"INSERT INTO t VALUES (1)")
			f.run()
			f.exec("INSERT INTO t VALUES (2)")
			f.run()
			f.equal(f.json("t/1")+f.json("t/2"), f.since18(`{"id":1,"twice":2}{"id":2,"twice":4}`, `{"id":1}{"id":2}`))
		},
		"CommitsThatAreNotFlushedYet": func(f *fixture) {
			f.exec(plainTable)
			d := f.open()
			d.catchUp()
			f.exec("SET LOCAL synchronous_commit = off; INSERT INTO t VALUES (1)")
			d.follow()
			f.mirrors("t")
		},
		"AwkwardNames": func(f *fixture) {
			const table = `"Sa""les"."O'r; DROP"`
			f.exec(`CREATE SCHEMA "Sa""les"; CREATE TABLE `+table+` ("k""ey" text PRIMARY KEY, "a\b" int)`, `INSERT INTO `+table+` VALUES ('''', 1)`)
			f.req.Collections, f.req.Task, f.req.Memory = []string{`sa"les.o'r; drop`}, `'; "Ünïcode`, 0
			d := f.open()
			d.catchUp()
			f.exec(`UPDATE ` + table + ` SET "a\b" = 2`)
			d.follow()
			const id, want = `Sa"les.O'r; DROP/'`, `{"k\"ey":"'","a\\b":2}`
			f.equal([]string{f.json(id), d.lookup(id)[0]}, []string{want, want})
		},
		"ShardsSplitTheSnapshotOnTheServer": func(f *fixture) {
			f.exec(`CREATE TABLE t (a text, b boolean, c int, PRIMARY KEY (a, b, c))`, `INSERT INTO t SELECT 'é/%' || i, i % 2 = 0, i FROM generate_series(1, 300) i`)
			total, state := 0, f.req.StateID
			for i := range 3 {
				g := f.twin()
				g.req.StateID, g.req.Shard = state, etl.Shard{Index: i, Count: 3}
				total += len(g.run())
				for id := range g.docs {
					f.equal(g.req.Shard.Owns(id), true)
				}
			}
			f.equal(total, 300)
			slots, err := f.source.Slots(f.ctx)
			f.must(err)
			f.equal(len(slots), 3)
		},
	}, "logical_decoding_work_mem=1MB")
}

func TestTLS(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"Required": func(f *fixture) {
		donor := httptest.NewTLSServer(nil) // for its certificate
		donor.Close()
		pair := donor.TLS.Certificates[0]
		key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
		f.must(err)
		for file, block := range map[string]*pem.Block{"server.crt": {Type: "CERTIFICATE", Bytes: pair.Certificate[0]}, "server.key": {Type: "PRIVATE KEY", Bytes: key}} {
			f.exec(fmt.Sprintf(`COPY (SELECT string_to_table('%s', E'\n')) TO PROGRAM 'umask 077; cat > %s'`, pem.EncodeToMemory(block), file))
		}
		f.exec("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()", plainTable, "INSERT INTO t SELECT generate_series(1, 5000)")
		f.source = postgres.New(postgres.Config{URL: strings.Replace(f.url, "disable", "require", 1)})
		testenv.Eventually(f, "the server to offer TLS", func() bool { return f.source.Ping(f.ctx) == nil })
		d := f.open()
		for range 3 {
			f.exec("UPDATE t SET v = md5(random()::text)")
			d.follow()
		}
		f.must(d.Ack(f.ctx, f.req.From))
		d.close()
		f.mirrors("t")
		f.equal(len(f.run()), 0)
	}})
}

func TestTypes(t *testing.T) {
	cases := [][3]string{
		{"boolean", "true", "true"},
		{"bigint", "9007199254740993", "9007199254740993"},
		{"numeric", "12345678901234567890.123456789012345678900", "12345678901234567890.123456789012345678900"},
		{"numeric", "'NaN'", `"NaN"`},
		{"float8", "0.1::float8 + 0.2::float8", "0.30000000000000004"},
		{"float8", "1e300", "1e+300"},
		{"float4", "'-Infinity'", `"-Infinity"`},
		{"text", `E'tab\t"quote" back\\slash\n\x01 é😀'`, `"tab\t\"quote\" back\\slash\n\u0001 é😀"`},
		{"text", "''", `""`},
		{"text", "NULL", "null"},
		{"char(3)", "'a'", `"a  "`},
		{"jsonb", `'{"a": [1, {"b": null}], "n": 9007199254740993}'`, `{"a": [1, {"b": null}], "n": 9007199254740993}`},
		{"json", `'"text"'`, `"text"`},
		{"uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", `"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`},
		{"bytea", `'\x00ff10'`, `"AP8Q"`},
		{"bytea", `''`, `""`},
		{"date", "'2024-02-29'", `"2024-02-29"`},
		{"date", "'infinity'", `"9999-12-31"`},
		{"date", "'0044-03-15 BC'", `"-000043-03-15"`},
		{"timestamp", "'2024-01-02 03:04:05.678'", `"2024-01-02T03:04:05.678"`},
		{"timestamp", "'-infinity'", `"0001-01-01T00:00:00"`},
		{"timestamp", "'12345-01-02 03:04:05'", `"+012345-01-02T03:04:05"`},
		{"timestamptz", "'2024-01-02 03:04:05+02'", `"2024-01-02T01:04:05Z"`},
		{"timestamptz", "'infinity'", `"9999-12-31T23:59:59.999999Z"`},
		{"timestamptz", "'0001-12-31 23:00:00.5Z BC'", `"0000-12-31T23:00:00.5Z"`},
		{"date", "'5874897-12-31'", `"+5874897-12-31"`},
		{"money", "-1234.5", "-1234.50"},
		{"money[]", "'{0.01,1000}'", "[0.01,1000.00]"},
		{"time", "'03:04:05'", `"03:04:05"`},
		{"interval", "'1 day 2 hours'", `"P1DT2H"`},
		{"int[]", "'{{1,NULL},{3,4}}'", "[[1,null],[3,4]]"},
		{"int[]", "'[0:1]={7,8}'", "[7,8]"},
		{"text[]", `ARRAY['', 'NULL', NULL, 'a,b}', '"\']`, `["","NULL",null,"a,b}","\"\\"]`},
		{"text[]", "'{}'", "[]"},
		{"jsonb[]", `ARRAY['{"a": "b"}'::jsonb]`, `[{"a": "b"}]`},
		{"timestamptz[]", "ARRAY['2024-01-02 03:04:05Z'::timestamptz]", `["2024-01-02T03:04:05Z"]`},
		{"box[]", "ARRAY[box '(1,1),(0,0)', box '(2,2),(0,0)']", `["(1,1),(0,0)","(2,2),(0,0)"]`},
		{"mood", "'happy'", `"happy"`},
		{"positive", "5", "5"},
		{"positive[]", "'{5}'", "[5]"},
		{"pair", "ROW(1, 'a')", `"(1,a)"`},
		{"int4range", "'[1,5)'", `"[1,5)"`},
	}
	scenarios(t, map[string]func(*fixture){"SameBytesEverywhere": func(f *fixture) {
		var columns, values, fields string
		for i, c := range cases {
			columns += fmt.Sprintf(", c%d %s", i, c[0])
			values += ", " + c[1]
			fields += fmt.Sprintf(`,"c%d":%s`, i, c[2])
		}
		f.exec("CREATE TYPE mood AS ENUM ('happy'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE pair AS (a int, b text)",
			"CREATE TABLE t (at timestamptz PRIMARY KEY"+columns+")", "INSERT INTO t VALUES ('2024-01-01Z'"+values+")")
		f.req.Memory = 0
		d := f.open()
		d.catchUp()
		f.exec("INSERT INTO t VALUES ('2024-01-02Z'" + values + ")")
		d.follow()
		for _, at := range []string{"2024-01-01T00:00:00Z", "2024-01-02T00:00:00Z"} {
			want := `{"at":"` + at + `"` + fields + "}"
			f.equal(f.json("t/"+at), want)
			f.equal(d.lookup("t/" + at)[0], want)
		}
	}}, "TimeZone=Asia/Tokyo", "DateStyle=German", "IntervalStyle=sql_standard", "extra_float_digits=-3", "bytea_output=escape")
}
