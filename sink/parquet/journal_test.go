package parquet_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/parquettest"
)

// journal records what a task hands to its sink, so that the model knows what a history must hold.
// Its length is saved in the task's state, and so it forgets whatever a failed commit had brought.
type journal struct {
	versions []version
	// position is how far the last commit went.
	position atomic.Pointer[etl.Position]
}

// version is one result of a transform.
type version struct {
	transform, id string
	number        uint64
	rows          []parquettest.Row
}

const journalKey = "\xfejournal"

func (j *journal) reached(position etl.Position) bool {
	last := j.position.Load()
	return last != nil && bytes.Compare(*last, position) >= 0
}

type journaledSink struct {
	etl.Sink
	journal *journal
}

func (s journaledSink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	saved, err := env.State.Get(ctx, journalKey)
	if err != nil {
		return nil, err
	}
	length, _ := strconv.Atoi(string(saved))
	s.journal.versions = s.journal.versions[:length]
	w, err := s.Sink.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	return &journaledWriter{Writer: w, journal: s.journal, state: env.State}, nil
}

type journaledWriter struct {
	etl.Writer
	journal  *journal
	state    etl.Store
	prepared etl.Position
}

func (w *journaledWriter) Write(ctx context.Context, results []etl.Result) error {
	err := w.Writer.Write(ctx, results)
	for _, r := range results {
		if r.Err != nil {
			continue
		}
		v := version{transform: r.Transform, id: strings.Clone(r.Doc.ID), number: r.Version}
		for _, row := range r.Rows {
			v.rows = append(v.rows, storedRow(v.id, row))
		}
		w.journal.versions = append(w.journal.versions, v)
	}
	return err
}

func (w *journaledWriter) Prepare(ctx context.Context, at etl.Checkpoint) error {
	if err := w.Writer.Prepare(ctx, at); err != nil {
		return err
	}
	w.prepared = slices.Clone(at.Position)
	return w.state.Apply(ctx, map[string][]byte{journalKey: fmt.Append(nil, len(w.journal.versions))})
}

func (w *journaledWriter) Commit(ctx context.Context) error {
	err := w.Writer.Commit(ctx)
	if err == nil {
		w.journal.position.Store(new(w.prepared))
	}
	return err
}

var writerInName = regexp.MustCompile(lake.WriterPattern)

// transformOf returns the part of a data file's name that stands for its transform.
func transformOf(file string) string {
	_, transform, _ := strings.Cut(writerInName.FindStringSubmatch(file)[1], "-")
	return transform
}

// checkHistory compares the rows of history tables with the versions that were committed, which are in order for each document.
func checkHistory(t *testing.T, rows []parquettest.Row, committed []version) {
	t.Helper()
	type document struct{ table, transform, id string }
	want, got := map[document]map[uint64][]parquettest.Row{}, map[document]map[uint64][]parquettest.Row{}
	add := func(to map[document]map[uint64][]parquettest.Row, d document, number uint64, row parquettest.Row) {
		if to[d] == nil {
			to[d] = map[uint64][]parquettest.Row{}
		}
		to[d][number] = append(to[d][number], row)
	}
	for _, row := range rows {
		if !row.Values["_deleted"].Bool() {
			delete(row.Values, "_deleted")
		}
		add(got, document{row.Table, transformOf(row.File), row.Values["_id"].Text()}, uint64(row.Values["_version"].Int()), row)
	}

	previous := map[document][]parquettest.Row{}
	for _, v := range committed {
		transform := transformOf(lake.FileName("owner", v.transform, 1, 1))
		whole := document{"", transform, v.id}
		marked := map[[2]string]bool{}
		for _, old := range previous[whole] {
			stays := slices.ContainsFunc(v.rows, func(r parquettest.Row) bool { return r.Table == old.Table })
			if place := [2]string{old.Table, old.Partition}; !stays && !marked[place] {
				marked[place] = true
				old.Values = map[string]etl.Value{"_id": etl.String(v.id), "_deleted": etl.Bool(true)}
				add(want, document{old.Table, transform, v.id}, v.number, old)
			}
		}
		for _, row := range v.rows {
			add(want, document{row.Table, transform, v.id}, v.number, row)
		}
		previous[whole] = v.rows
	}

	// A version that repeats the one before need not be written.
	lines := func(documents map[document]map[uint64][]parquettest.Row) (lines []string) {
		for d, versions := range documents {
			last := ""
			for _, number := range slices.SortedFunc(maps.Keys(versions), cmp.Compare) {
				if content := strings.Join(modelLines(versions[number], "_version"), "; "); content != last {
					lines, last = append(lines, fmt.Sprint(d, number, " ", content)), content
				}
			}
		}
		return lines
	}
	wantLines(t, lines(got), lines(want))
}
