package tracker

import (
	"context"
	"maps"
	"slices"

	"github.com/etl/etl/internal/jobs"
	"github.com/etl/etl/internal/state"
)

// When a column widens to text, a table cannot always tell how its stored values
// were written. It then asks for the documents again. The request waits until the
// feed has caught up, so that a first load pays once however many columns widen.

// Reread notes that the documents recorded so far with rows in a table are to be transformed again.
func (tr *Tracker) Reread(table string) {
	for _, t := range tr.Transforms {
		if t.Removed || !tr.cfg.State.Sink.Current {
			continue
		}
		if t.Reread == nil {
			t.Reread = map[string]uint64{}
		}
		t.Reread[table] = t.index.Next()
	}
}

// queueRereads turns a transform's requests into jobs, which fetch the documents by their ids.
func (tr *Tracker) queueRereads(ctx context.Context, t *Transform) error {
	requests := t.Reread
	t.Reread = nil
	if len(requests) > 0 && !tr.HasLookups && !tr.cfg.State.FromNow {
		// Only a listing brings the documents again. A task that started from now must not get all of those.
		t.Rebuild, tr.NeedsRestart = &state.Rebuild{}, true
	}
	if !tr.HasLookups {
		return nil
	}
	for _, table := range slices.Sorted(maps.Keys(requests)) {
		if err := t.jobs.Add(ctx, jobs.Job{Kind: jobs.RefreshAll, Below: requests[table], Table: table}); err != nil {
			return err
		}
	}
	return nil
}
