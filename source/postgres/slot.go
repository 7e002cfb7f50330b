package postgres

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// Slot is a logical replication slot of the source's database.
type Slot struct {
	Name string
	// Active means that somebody is streaming from it.
	Active bool
	// Retained is the number of bytes of WAL that the server keeps for it.
	Retained int64
}

// Slots lists the database's logical replication slots, whoever made them. The
// default name of a task's slot starts with "etl_" and the task's name.
func (s *Source) Slots(ctx context.Context) (slots []Slot, err error) {
	err = s.use(ctx, func(db *database) error {
		rows, _ := db.Query(ctx, `SELECT slot_name::text, active, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::int8
			FROM pg_replication_slots WHERE database = current_database() ORDER BY 1`)
		slots, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Slot])
		return err
	})
	return slots, err
}

// Drop removes replication slots, and the publications that this package made
// for them, so that the server stops keeping WAL. Without names it removes the
// slot that this source used last, or else Config.Slot. A slot in use is an
// error; a missing one is not. The slot's task needs a reset before it runs again.
func (s *Source) Drop(ctx context.Context, slots ...string) error {
	if len(slots) == 0 {
		switch last := s.lastSlot.Load(); {
		case last != nil:
			slots = []string{*last}
		case s.cfg.Slot != "":
			slots = []string{s.cfg.Slot}
		default:
			return errors.New("postgres: Drop needs the name of a slot, since this source has not run; Slots lists them")
		}
	}
	return s.use(ctx, func(db *database) error {
		for _, name := range slots {
			if err := db.dropSlot(ctx, name); err != nil {
				return err
			}
			var ours bool
			err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_publication
				WHERE pubname = $1 AND starts_with(obj_description(oid, 'pg_publication'), $2))`, name, commentPrefix).Scan(&ours)
			if ours {
				_, err = db.Exec(ctx, "DROP PUBLICATION IF EXISTS "+quote(name))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Retire removes the slot and the publication that a task made for itself, for
// one that will not run again. req needs only StateID, Shard and State. It may be repeated.
func (s *Source) Retire(ctx context.Context, req etl.Request) error {
	return s.use(ctx, func(db *database) error {
		req.Epoch = math.MaxUint64
		retired := slot{db: db, req: &req}
		if err := retired.evict(ctx); err != nil {
			return err
		}
		return retired.dropOthers(ctx)
	})
}

// abandon removes the slot and the publication, if the task made them, when no run will ever resume from them.
func (s *slot) abandon(ctx context.Context) error {
	created, err := s.req.State.Get(ctx, createdKey)
	if err != nil {
		return err
	}
	// This write changes nothing, but fails on a node that has lost the task to one that needs the slot.
	if err := kv.Put(ctx, s.req.State, createdKey, created); err != nil {
		return err
	}
	unnamed := slot{db: s.db, req: s.req}
	return unnamed.dropOthers(ctx)
}

// warnOfNamesakes names the unused slots that differ from this one only in the
// state that they were made for. Whether that state is lost, or belongs to a task
// that is merely stopped, cannot be told from here, so they are never dropped.
func (s *slot) warnOfNamesakes(ctx context.Context) error {
	pattern := "^" + strings.Replace(s.name, owner(&s.req.Env), "[0-9a-f]{16}", 1) + "$"
	rows, _ := s.db.Query(ctx, `SELECT slot_name::text, coalesce(pg_size_pretty(pg_current_wal_lsn() - restart_lsn), 'none')
		FROM pg_replication_slots WHERE database = current_database() AND NOT active AND slot_name ~ $1 AND slot_name <> $2`, pattern, s.name)
	var name, retained string
	_, err := pgx.ForEachRow(rows, []any{&name, &retained}, func() error {
		s.req.Logger.Warn("postgres: a task of this name, with another state, has a slot that keeps WAL; drop it if that state is lost",
			"slot", name, "retained", retained,
			"to_drop", fmt.Sprintf("SELECT pg_drop_replication_slot(%s); DROP PUBLICATION IF EXISTS %s", literal(name), name))
		return nil
	})
	return err
}

// dropOthers removes what the task made under any name but that of s.
func (s *slot) dropOthers(ctx context.Context) error {
	created, err := s.req.State.Get(ctx, createdKey)
	if err == nil && created != nil && string(created) != s.name {
		err = s.db.dropSlot(ctx, string(created))
	}
	if err != nil {
		return err
	}
	var publications *string
	err = s.db.QueryRow(ctx, `SELECT string_agg(quote_ident(pubname), ', ') FROM pg_publication
		WHERE pubname <> $1 AND obj_description(oid, 'pg_publication') = $2`, s.name, commentPrefix+owner(&s.req.Env)).Scan(&publications)
	if publications != nil {
		_, err = s.db.Exec(ctx, "DROP PUBLICATION IF EXISTS "+*publications)
	}
	return err
}

func (db *database) dropSlot(ctx context.Context, name string) error {
	_, err := db.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		WHERE slot_name = $1 AND database = current_database()`, name)
	return err
}

// slot is the replication slot of a feed.
type slot struct {
	db   *database
	req  *etl.Request
	name string
}

// createdKey is the state key that holds the name of the slot that the task created, if it did.
const createdKey = "slot"

// owner identifies a task's state and shard.
func owner(env *etl.Env) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d", env.StateID, env.Shard.Index))
	return fmt.Sprintf("%x", sum[:8])
}

func slotName(ctx context.Context, given string, req *etl.Request) (string, error) {
	env, name := &req.Env, given
	if given == "" && req.From != nil { // the task may have been renamed
		if created, err := env.State.Get(ctx, createdKey); err != nil || created != nil {
			return string(created), err
		}
	}
	if given == "" {
		task := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(env.Task), "_")
		name = fmt.Sprintf("etl_%.32s_%s", task, owner(env))
	}
	if env.Shard.Count > 1 {
		name = fmt.Sprintf("%s_%d", name, env.Shard.Index)
	}
	return name, nil
}

// sessionName is the application_name of a feed's connections, by which a later attempt knows them.
func sessionName(env *etl.Env) string { return fmt.Sprintf("etl %s %020d", owner(env), env.Epoch) }

// evict ends the sessions of the task's earlier attempts. A node that is paused
// or cut off would otherwise keep the slot, and perhaps locks, for a long time.
func (s *slot) evict(ctx context.Context) error {
	// A session that is blocked in sending needs a second signal.
	return poll(ctx, func() (bool, error) {
		tag, err := s.db.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = session_user
			AND datname = current_database() AND starts_with(application_name, $1) AND application_name < $2 COLLATE "C"`,
			"etl "+owner(&s.req.Env)+" ", sessionName(&s.req.Env))
		return tag.RowsAffected() == 0, err
	})
}

type slotStatus struct {
	exists, usable, active, lost bool
	confirmed, end               pglogrepl.LSN
}

func (s *slot) status(ctx context.Context) (st slotStatus, err error) {
	err = s.db.QueryRow(ctx, `SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false), active,
			wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
			coalesce(confirmed_flush_lsn, '0/0')::text, pg_current_wal_flush_lsn()::text
		FROM pg_replication_slots s WHERE slot_name = $1`, s.name).Scan(&st.usable, &st.active, &st.lost, &st.confirmed, &st.end)
	if errors.Is(err, pgx.ErrNoRows) {
		return st, nil
	}
	st.exists = true
	if err == nil && !st.usable {
		err = etl.Permanent(fmt.Errorf("slot %q is not a pgoutput slot of this database; set another Config.Slot", s.name))
	}
	return st, err
}

// check fails unless the slot still has every change from lsn on.
func (s *slot) check(ctx context.Context, lsn pglogrepl.LSN) error {
	st, err := s.status(ctx)
	var why string
	switch {
	case err != nil:
		return err
	case !st.exists:
		why = "does not exist"
	case st.lost:
		why = "was invalidated by the server (see max_slot_wal_keep_size)"
	case st.confirmed > lsn:
		why = fmt.Sprintf("was moved to %s, past the task's position %s", st.confirmed, lsn)
	case st.end < lsn:
		why = fmt.Sprintf("is on a server whose WAL ends at %s, before the task's position %s", st.end, lsn)
	default:
		return nil
	}
	return fmt.Errorf("%w: replication slot %q %s; reset the task", etl.ErrHistoryLost, s.name, why)
}

// begin readies the slot for a new start, and returns the point from which to stream.
// adopt is given the name of a snapshot of exactly what was committed before that point.
func (s *slot) begin(ctx context.Context, adopt func(snapshot string) error) (pglogrepl.LSN, error) {
	st, err := s.status(ctx)
	if err != nil {
		return 0, err
	}
	created, err := s.req.State.Get(ctx, createdKey)
	if err != nil {
		return 0, err
	}
	if err := s.dropOthers(ctx); err != nil {
		return 0, err
	}
	name, options := s.name, pglogrepl.CreateReplicationSlotOptions{Mode: pglogrepl.LogicalReplication, SnapshotAction: "EXPORT_SNAPSHOT"}
	switch {
	case st.active:
		return 0, fmt.Errorf("replication slot %q is in use by another process", s.name)
	case !st.exists || string(created) == s.name:
		// The write comes first, also because it stops a node that has lost the task.
		if err := kv.Put(ctx, s.req.State, createdKey, []byte(s.name)); err != nil {
			return 0, err
		}
		if err := s.db.dropSlot(ctx, s.name); err != nil {
			return 0, err
		}
	case st.lost:
		return 0, etl.Permanent(fmt.Errorf("replication slot %q was invalidated, and this task did not create it; drop it with Source.Drop", s.name))
	default:
		if err := kv.Put(ctx, s.req.State, createdKey, nil); err != nil {
			return 0, err
		}
		// The user's slot stays as it is. A temporary one finds the point to start at.
		s.req.Logger.Info("postgres: using an existing replication slot, whose earlier changes are skipped", "slot", s.name)
		name, options.Temporary = "etl_start_"+strings.ToLower(rand.Text()), true
	}
	conn, err := s.db.dialReplication(ctx, new(socket))
	if err != nil {
		return 0, err
	}
	defer hangUp(conn)
	result, err := pglogrepl.CreateReplicationSlot(ctx, conn, quote(name), "pgoutput", options)
	if sqlState(err) == limitExceeded {
		return 0, fmt.Errorf("no replication slot is free; drop one that is unused, or raise max_replication_slots: %w", err)
	}
	if err != nil {
		return 0, err
	}
	if err := adopt(result.SnapshotName); err != nil {
		return 0, err
	}
	return pglogrepl.ParseLSN(result.ConsistentPoint)
}
