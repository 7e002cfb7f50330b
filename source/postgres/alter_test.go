//go:build integration

package postgres_test

import (
	"slices"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
)

func TestTypeChanges(t *testing.T) {
	const mood = "CREATE TYPE mood AS ENUM ('sad', 'ok'); "
	const enum = mood + "CREATE TABLE t (id int PRIMARY KEY, v mood, list mood[]); INSERT INTO t VALUES (1, 'sad', '{sad}'), (2, 'ok', NULL)"
	const rename = "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"
	const add = "ALTER TYPE mood ADD VALUE 'glad'"
	// inside checks a type that holds an enum, and that a document has as text.
	inside := func(create, value, statement, want string) func(*fixture) {
		return func(f *fixture) {
			f.exec(mood+create, "CREATE TABLE t (id int PRIMARY KEY, v outer_type); INSERT INTO t VALUES (1, '"+value+"')")
			f.run()
			f.exec(statement)
			f.run()
			f.equal(f.json("t/1"), `{"id":1,"v":`+want+"}")
		}
	}
	scenarios(t, map[string]func(*fixture){
		"RenameValue":         migration(enum, true, rename),
		"RenameValueAndBack":  migration(enum, true, rename, "UPDATE t SET id = id", "ALTER TYPE mood RENAME VALUE 'blue' TO 'sad'"),
		"AddValue":            migration(enum, false, add, "UPDATE t SET v = 'glad'"),
		"AddAndRenameValue":   migration(enum, true, add, "UPDATE t SET v = 'glad'", "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'"),
		"AddAndRenameInArray": migration(enum, true, add, "UPDATE t SET list = '{glad}'", "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'"),
		"RenameType":          migration(enum, false, "ALTER TYPE mood RENAME TO feeling"),
		"InDomain":            inside("CREATE DOMAIN outer_type AS mood[]", "{sad}", rename, `["blue"]`),
		"InRange":             inside("CREATE TYPE outer_type AS RANGE (subtype = mood)", "[sad,ok]", rename, `"[blue,ok]"`),
		"InComposite":         inside("CREATE TYPE outer_type AS (m mood)", "(sad)", rename, `"(blue)"`),
		"AddAttribute":        inside("CREATE TYPE outer_type AS (m mood)", "(sad)", "ALTER TYPE outer_type ADD ATTRIBUTE n int", `"(sad,)"`),

		"WhileFollowing": func(f *fixture) {
			f.exec(enum)
			d := f.open()
			d.catchUp()
			f.exec(add, "UPDATE t SET v = 'glad' WHERE id = 2")
			d.follow()
			f.equal(f.log[2:], lines("put t/2"))
			f.exec(rename)
			for !slices.Contains(f.log, "sweep t") {
				d.next()
			}
			f.mirrors("t")
		},
		"WiderNumeric": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, v numeric(4, 2)); INSERT INTO t VALUES (1, 1)")
			f.run()
			f.exec("ALTER TABLE t ALTER v TYPE numeric(9, 2)", "INSERT INTO t VALUES (2, 1234567)")
			f.equal(f.run(), lines("put t/2"))
			described := f.open().Feed.(etl.Describer).Describe()["t"]
			f.equal([]string{f.docs["t/2"].Schema.Fields()[1].Type(), described.Fields()[1].Type()}, []string{"decimal(9, 2)", "decimal(9, 2)"})
		},
		"TypesDroppedBeforeTheStreamReachesThem": func(f *fixture) {
			f.exec(mood + "CREATE DOMAIN amount AS int; CREATE TABLE t (id int PRIMARY KEY, n amount, list mood[])")
			f.run()
			f.exec("INSERT INTO t VALUES (1, 5, '{ok}')", "ALTER TABLE t ALTER n TYPE int, ALTER list TYPE text[]; DROP DOMAIN amount; DROP TYPE mood")
			for d := f.open(); len(f.docs) == 0; {
				d.next()
			}
			f.equal([]string{f.log[0], f.json("t/1")}, []string{"put t/1", `{"id":1,"n":5,"list":["ok"]}`})
		},
	})
}

// The migration waits for the scan, the task's lookups for the migration, and the scan for the task.
func TestMigrationDuringASnapshotWithLookups(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"GivesWay": func(f *fixture) {
		f.exec(plainTable, "INSERT INTO t SELECT generate_series(1, 5000)")
		f.req.Memory = 0
		d := f.open()
		for f.req.From == nil {
			d.next()
		}
		migrated := make(chan error, 1)
		go func() {
			_, err := f.pool.Exec(f.ctx, "ALTER TABLE t ALTER v TYPE int USING id")
			migrated <- err
		}()
		testenv.Eventually(f, "the migration to wait", func() bool {
			return f.text("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1" || len(migrated) > 0
		})
		f.equal(d.lookup("t/7"), []string{`{"id":7,"v":7}`})
		f.must(<-migrated)
		_, err := d.Next(f.ctx)
		f.equal([]bool{err != nil, etl.IsPermanent(err)}, []bool{true, false})
		d.close()
		f.run()
		f.mirrors("t")
	}})
}
