package dashboard

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/etl/etl"
)

const (
	sampleEvery = 2 * time.Second
	samplesKept = 300
)

// watched is a task and its recent past.
type watched struct {
	*etl.Task
	id string

	mu     sync.Mutex
	points []point
}

// point is a task's totals at one time.
type point struct {
	Time time.Time `json:"time"`
	Read int64     `json:"read"`
	Rows int64     `json:"rows"`
}

func watch(task *etl.Task) *watched {
	cfg := task.Config()
	t := &watched{Task: task, id: cfg.Name}
	if cfg.Shard.Count > 1 {
		t.id = fmt.Sprint(cfg.Name, "/", cfg.Shard.Index)
	}
	t.note()
	return t
}

func (t *watched) note() {
	stats := t.Stats()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.points = append(t.points[max(len(t.points)-samplesKept+1, 0):], point{time.Now(), stats.Read, stats.Rows})
}

func (t *watched) history() []point {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.points)
}

func sample(ctx context.Context, tasks []*watched) {
	tick := time.NewTicker(sampleEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			for _, t := range tasks {
				t.note()
			}
		}
	}
}
