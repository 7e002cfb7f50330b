package parquet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// rebuildRemedy works for any table, because a task that starts over forgets those that were deleted.
const rebuildRemedy = "delete the table's folder and reset the task"

// absence returns the destinations that hold none of this task's files of a table.
// A listing ends at the first such file.
func (w *writer) absence(ctx context.Context, table string) ([]Destination, error) {
	// A Delta log can be long, and will do as a sign if no other writer is likely to have made it.
	alone := w.claim.Shards == 1 && w.claim.CustomPartitionValue == ""
	lacking := slices.Clone(w.cfg.To)
	err := w.each(func(i int, d Destination) error {
		for f, err := range d.List(ctx, table) {
			if err != nil {
				return err
			}
			if ownerOf(f.Path) == w.owner.ID || alone && inDeltaLog(table, f.Path) {
				lacking[i] = nil
				break
			}
		}
		return nil
	})
	return slices.DeleteFunc(lacking, func(d Destination) bool { return d == nil }), err
}

func inDeltaLog(table, file string) bool { return strings.HasPrefix(file, table+"/_delta_log/") }

// footprint returns a table's partitions by id, and the state's keys of its files.
func (w *writer) footprint(ctx context.Context, table string) (parts map[uint64]partRecord, files []string, err error) {
	parts = map[uint64]partRecord{}
	err = scan(ctx, w.env.State, partPrefix, func(key string, r partRecord) {
		if r.Table == table {
			parts[kv.Number(key)] = r
		}
	})
	if err != nil {
		return nil, nil, err
	}
	err = w.env.State.Scan(ctx, filePrefix, kv.End(filePrefix), func(key string, _ []byte) bool {
		if _, ok := parts[kv.Number(key[:len(key)-8])]; ok {
			files = append(files, key)
		}
		return true
	})
	return parts, files, err
}

// checkPresence refuses to carry on with a table whose files have been deleted.
func (w *writer) checkPresence(ctx context.Context, tables []*schema) error {
	lacking := make([][]Destination, len(tables))
	err := parallel(len(tables), requests, func(i int) (err error) {
		lacking[i], err = w.absence(ctx, tables[i].Name)
		return err
	})
	if err != nil {
		return err
	}
	for i, t := range tables {
		if len(lacking[i]) == 0 {
			continue
		}
		_, files, err := w.footprint(ctx, t.Name)
		if err != nil {
			return err
		}
		if len(files) == 0 {
			continue // it has no rows
		}
		remedy := "Put them back, or reset the task to write the table anew"
		if len(lacking[i]) < len(w.cfg.To) {
			remedy = "Copy them from another destination, or delete the table's folder in all and reset the task"
		}
		return etl.Permanent(fmt.Errorf("parquet: %s: the files of table %q are gone. %s", lacking[i][0], t.Name, remedy))
	}
	return nil
}

// forgetDeleted drops from the state each table that is in no destination, and returns the others.
func (w *writer) forgetDeleted(ctx context.Context, tables []*schema) (kept []*schema, _ error) {
	for _, t := range tables {
		lacking, err := w.absence(ctx, t.Name)
		if err != nil {
			return nil, err
		}
		if len(lacking) < len(w.cfg.To) {
			kept = append(kept, t)
			continue
		}
		parts, files, err := w.footprint(ctx, t.Name)
		if err != nil {
			return nil, err
		}
		state := batch{writes: map[string][]byte{tablePrefix + fold(t.Name): nil}}
		for id, r := range parts {
			state.writes[r.nameKey()] = nil
			state.put(kv.Key(partPrefix, id), partRecord{})
		}
		for _, key := range files {
			state.writes[key] = nil
		}
		if err := errors.Join(state.err, w.env.State.Apply(ctx, state.writes)); err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// withRemedy is for a row that does not fit a table's schema. In a rebuild, the
// likely cause is a transform that has changed since the schema was stored.
func (w *writer) withRemedy(t *table, err error) error {
	switch {
	case !w.restarted || !t.inherited:
		return err
	case w.cfg.History || slices.ContainsFunc(t.logs[0].last.Writers, func(c claim) bool { return c.ID != w.claim.ID }):
		return fmt.Errorf("%w; to change the stored schema, write to a table with a new name", err)
	}
	return fmt.Errorf("%w; to change the stored schema, %s", err, rebuildRemedy)
}
