package dashboard

import (
	"cmp"
	"context"
	"time"

	"github.com/etl/etl"
)

type overviewView struct {
	Read    bool       `json:"read"`
	Control bool       `json:"control"`
	Tasks   []taskView `json:"tasks"`
}

type taskView struct {
	ID          string           `json:"id"`
	Phase       etl.Phase        `json:"phase"`
	Healthy     bool             `json:"healthy"`
	Disabled    bool             `json:"disabled"`
	Node        string           `json:"node,omitempty"`
	LagSeconds  float64          `json:"lagSeconds"`
	LagBytes    int64            `json:"lagBytes"`
	LastRun     time.Time        `json:"lastRun,omitzero"`
	NextRun     time.Time        `json:"nextRun,omitzero"`
	LastCommit  time.Time        `json:"lastCommit,omitzero"`
	Documents   int64            `json:"documents"`
	Rows        int64            `json:"rows"`
	Commits     int64            `json:"commits"`
	Retries     int64            `json:"retries"`
	DeadLetters int              `json:"deadLetters"`
	Counters    map[string]int64 `json:"counters,omitempty"`
	Transforms  []transformView  `json:"transforms"`
	History     []point          `json:"history"`
	HasTables   bool             `json:"hasTables"`
	HasGroups   bool             `json:"hasGroups"`
	// Error may quote a document, so it needs AccessRead.
	Error string `json:"error,omitempty"`
}

type transformView struct {
	Name        string   `json:"name"`
	Collections []string `json:"collections"`
	Disabled    bool     `json:"disabled"`
	Rebuilding  bool     `json:"rebuilding"`
	OlderRows   bool     `json:"olderRows"`
}

// statusTimeout keeps a store that does not answer from hiding what the node knows by itself.
const statusTimeout = 3 * time.Second

func healthy(phase etl.Phase) bool {
	return phase != etl.PhaseFailed && phase != etl.PhaseRetrying && phase != etl.PhaseStalled
}

func (t *watched) view(ctx context.Context, access Access) taskView {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	s, err := t.Status(ctx)
	v := taskView{
		ID:          t.id,
		Phase:       s.Phase,
		Healthy:     err == nil && healthy(s.Phase),
		Disabled:    s.Disabled,
		Node:        s.Node,
		LagSeconds:  s.Lag.Time.Seconds(),
		LagBytes:    s.Lag.Bytes,
		LastRun:     s.LastRun,
		NextRun:     s.NextRun,
		LastCommit:  s.LastCommit,
		Documents:   s.Stats.Documents + s.Stats.Deleted + s.Stats.Refreshed,
		Rows:        s.Stats.Rows,
		Commits:     s.Stats.Commits,
		Retries:     s.Stats.Retries,
		DeadLetters: s.DeadLetters,
		Counters:    s.Stats.Counters,
		Transforms:  []transformView{},
		History:     t.history(),
	}
	sink := t.Config().Sink
	_, v.HasTables = sink.(tableSink)
	_, v.HasGroups = sink.(indexSink)
	for _, t := range s.Transforms {
		v.Transforms = append(v.Transforms, transformView{t.Name, t.Collections, t.Disabled, t.Rebuilding, t.OlderRows})
	}
	err = cmp.Or(s.Err, err)
	if err != nil && access >= AccessRead {
		v.Error = err.Error()
	}
	return v
}

func (h *handler) overview(ctx context.Context, c *call) (any, error) {
	v := overviewView{Read: c.access >= AccessRead, Control: c.access >= AccessControl}
	for _, t := range h.tasks {
		v.Tasks = append(v.Tasks, t.view(ctx, c.access))
	}
	return v, nil
}

type healthView struct {
	OK    bool                 `json:"ok"`
	Tasks map[string]etl.Phase `json:"tasks"`
}

func (h *handler) health(ctx context.Context, _ *call) (any, error) {
	v := healthView{OK: true, Tasks: map[string]etl.Phase{}}
	for _, t := range h.tasks {
		task := t.view(ctx, AccessCounts)
		v.OK = v.OK && task.Healthy
		v.Tasks[t.id] = task.Phase
	}
	return v, nil
}
