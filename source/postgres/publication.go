package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/etl/etl"
)

// publication is the publication that a feed streams.
type publication struct {
	db   *database
	log  *slog.Logger
	name string
	// mark is the comment that says which task owns it, and is empty for one that the user gave.
	mark   string
	exists bool
}

// markPrefix starts the comment on every publication that this package creates.
const markPrefix = "Created by etl for state "

// inspect finds out whether the publication exists and can be used.
func (p *publication) inspect(ctx context.Context) error {
	var comment string
	var complete bool
	err := p.db.QueryRow(ctx, `SELECT coalesce(obj_description(oid, 'pg_publication'), ''), pubinsert AND pubupdate AND pubdelete AND pubtruncate
		FROM pg_publication WHERE pubname = $1`, p.name).Scan(&comment, &complete)
	switch {
	case errors.Is(err, pgx.ErrNoRows) && p.mark == "":
		return etl.Permanent(fmt.Errorf("%w: Config.Publication %q; create it, or leave the field empty", etl.ErrNotFound, p.name))
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return err
	case p.mark != "" && comment != p.mark && strings.HasPrefix(comment, markPrefix):
		return etl.Permanent(fmt.Errorf("slot and publication %q belong to another task, or to this one before its state was lost; "+
			"set another Config.Slot, or remove them with Source.Drop", p.name))
	case p.mark != "" && comment != p.mark:
		return etl.Permanent(fmt.Errorf("publication %q exists already; to use it, name it in Config.Publication", p.name))
	case !complete:
		return etl.Permanent(fmt.Errorf("the publication leaves out some changes; "+
			"run ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate')", quote(p.name)))
	}
	p.exists = true
	return nil
}

// cover returns when every later change to the tables is sure to be published.
// That is already so for those that are not fresh. With prune it removes all other tables.
func (p *publication) cover(ctx context.Context, w *watched, fresh []*table, prune bool) error {
	if p.mark != "" {
		err := pgx.BeginFunc(ctx, p.db, func(tx pgx.Tx) error { return p.alter(ctx, tx, w, prune) })
		if sqlState(err) == insufficientPrivilege {
			cfg := p.db.Config().ConnConfig
			return fmt.Errorf("to publish tables, the role must own them and have GRANT CREATE ON DATABASE %s TO %s; "+
				"or have their owner run CREATE PUBLICATION, and name it in Config.Publication: %w", quote(cfg.Database), quote(cfg.User), err)
		}
		if err != nil {
			return err
		}
		p.exists = true
	}
	if err := p.verify(ctx, w); err != nil {
		return err
	}
	return p.awaitWriters(ctx, fresh)
}

// alter makes the task's own publication hold the tables, and notes their Membership.
func (p *publication) alter(ctx context.Context, tx pgx.Tx, w *watched, prune bool) error {
	name := quote(p.name)
	var script []string
	if !p.exists {
		var options string
		if err := tx.QueryRow(ctx, `SELECT CASE WHEN current_setting('server_version_num')::int >= 180000
			THEN ', publish_generated_columns = stored' ELSE '' END`).Scan(&options); err != nil {
			return err
		}
		script = append(script, "CREATE PUBLICATION "+name+" WITH (publish_via_partition_root = true"+options+")",
			"COMMENT ON PUBLICATION "+name+" IS "+literal(p.mark))
	}
	oids := []uint32{}
	for _, t := range w.Tables {
		if t.OID != 0 && t.Membership == 0 && !slices.Contains(oids, t.OID) {
			script = append(script, "ALTER PUBLICATION "+name+" ADD TABLE "+t.target())
		}
		oids = append(oids, t.OID)
	}
	if len(script) > 0 {
		if _, err := tx.Exec(ctx, strings.Join(script, ";")); err != nil {
			return err
		}
	}
	var membership, oid uint32
	var relation string
	var unwanted []string
	rows, _ := tx.Query(ctx, `SELECT r.oid, prrelid, prrelid::regclass::text
		FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1`, p.name)
	_, err := pgx.ForEachRow(rows, []any{&membership, &oid, &relation}, func() error {
		if !slices.Contains(oids, oid) {
			unwanted = append(unwanted, "ONLY "+relation)
		}
		for _, t := range w.Tables {
			if t.OID == oid {
				t.Membership = membership // the stream, which has w already, never reads this field
			}
		}
		return nil
	})
	if err == nil && prune && unwanted != nil {
		_, err = tx.Exec(ctx, "ALTER PUBLICATION "+name+" DROP TABLE "+strings.Join(unwanted, ", "))
	}
	return err
}

// remove takes a table out of the task's own publication.
func (p *publication) remove(ctx context.Context, d *definition) (err error) {
	if p.mark != "" && d.Membership != 0 {
		_, err = p.db.Exec(ctx, "ALTER PUBLICATION "+quote(p.name)+" DROP TABLE "+d.target())
	}
	return err
}

// verify checks that the publication carries all rows and columns of each table, under the table's own name.
func (p *publication) verify(ctx context.Context, w *watched) error {
	// Through JSON, since the view has no column lists or row filters before version 15.
	type entry struct {
		Schemaname, Tablename, Rowfilter string
		Attnames                         []string
	}
	rows, _ := p.db.Query(ctx, `SELECT to_json(t) FROM pg_publication_tables t WHERE pubname = $1`, p.name)
	entries, err := pgx.CollectRows(rows, pgx.RowTo[entry])
	if err != nil {
		return err
	}
	name := quote(p.name)
	for _, t := range w.Tables {
		i := slices.IndexFunc(entries, func(e entry) bool { return e.Schemaname == t.Schema && e.Tablename == t.Relation })
		switch {
		case t.OID == 0:
		case i < 0 && p.mark != "":
			return fmt.Errorf("table %s changed while it was being published", t.Name)
		case i < 0 && t.Partitioned:
			return etl.Permanent(fmt.Errorf("the publication lacks the partitioned table %s; add it, and "+
				"run ALTER PUBLICATION %s SET (publish_via_partition_root = true)", t.Name, name))
		case i < 0:
			return etl.Permanent(fmt.Errorf("the publication lacks table %s; run ALTER PUBLICATION %s ADD TABLE %s", t.Name, name, t.quoted()))
		case entries[i].Rowfilter != "":
			return etl.Permanent(fmt.Errorf("publication %s has a row filter on %s; remove it, and filter in the transform", name, t.Name))
		case entries[i].Attnames != nil:
			for _, c := range t.Columns {
				if slices.Contains(entries[i].Attnames, c.Name) || slices.Contains(t.Omitted, c.Name) {
					continue
				}
				// Not permanent: the column may have been dropped a moment ago.
				return fmt.Errorf("publication %s leaves out column %q of %s; remove its column list or, "+
					"for a generated column, run ALTER PUBLICATION %[1]s SET (publish_generated_columns = stored)", name, c.Name, t.Name)
			}
		}
	}
	return nil
}

// awaitWriters waits for the transactions that are writing to the tables now.
// What they wrote before a table was published is never streamed, so it has to be read.
func (p *publication) awaitWriters(ctx context.Context, tables []*table) error {
	var oids []uint32
	for _, t := range tables {
		for _, f := range t.Files {
			oids = append(oids, f.OID)
		}
	}
	if oids == nil {
		return nil
	}
	var writers []string // nil at first, which stands for all
	warnAt := time.Now().Add(10 * time.Second)
	return poll(ctx, func() (bool, error) {
		err := p.db.QueryRow(ctx, `SELECT array_agg(virtualtransaction) FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation = ANY ($1)
			AND mode = 'RowExclusiveLock' AND granted AND ($2::text[] IS NULL OR virtualtransaction = ANY ($2) OR pid IS NULL)`,
			oids, writers).Scan(&writers)
		if time.Now().After(warnAt) {
			warnAt = time.Now().Add(time.Minute)
			p.log.Warn("postgres: waiting for open transactions that wrote to a table before it was published", "transactions", writers)
		}
		return len(writers) == 0, err
	})
}
