package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
)

// assembler builds the file for a plan, and stages it. It decodes as little as it can:
// a row group that loses no rows is copied as it is, unless it is small enough to be
// worth merging with others. Plans are assembled concurrently, and each changes only itself.
type assembler struct {
	stores lake.Stores
	format Format
	mode   mode
	buffer *buffer
}

// source is a stored file or a new row group, on its way into a plan's file.
type source struct {
	file     fileRecord
	rowGroup *rowGroup // nil for a stored file

	data []byte
	name string // for errors
	// superseded comes from mode.filter.
	superseded func(id string) bool
}

func (a *assembler) assemble(ctx context.Context, plan *filePlan) error {
	sources, err := a.load(ctx, plan)
	if err != nil {
		return err
	}
	first := sources[0]
	data := first.data
	// A row group in the spool is a whole file already.
	ready := len(sources) == 1 && first.rowGroup != nil && first.superseded == nil && first.rowGroup.layout == plan.layout
	if !ready {
		e := <-a.buffer.encoders
		j := joiner{encoder: e, plan: plan, rowGroupBytes: a.buffer.limits.rowGroup}
		data, err = j.join(sources)
		a.buffer.encoders <- e
	}
	if err != nil || data == nil {
		return err
	}
	plan.file.Size = int64(len(data))
	written, err := pqfile.Open(data)
	if err != nil {
		return err
	}
	plan.rows = written.Rows
	if plan.stats, err = a.format.Stats(data); err != nil {
		return err
	}
	plan.staged, err = a.stores.Stage(ctx, plan.partition.inStore(plan.file.Name), data)
	return err
}

func (a *assembler) load(ctx context.Context, plan *filePlan) (sources []*source, err error) {
	for _, f := range plan.stored {
		s := &source{file: f, name: plan.partition.inStore(f.Name)}
		if s.data, err = readIntact(ctx, a.stores, s.name, f.Size); err != nil {
			return nil, err
		}
		sources = append(sources, s)
	}
	for _, g := range plan.rowGroups {
		s := &source{rowGroup: g, name: "new rows of " + plan.partition.inStore("")}
		if s.data, err = a.buffer.spool.take(&g.spooled); err != nil {
			return nil, err
		}
		sources = append(sources, s)
	}
	for _, s := range sources {
		s.superseded = a.mode.filter(plan, s)
	}
	return sources, nil
}

// readIntact takes a file from the first store that has it with the right size. An
// error is not permanent, because a node that has been replaced gets it too.
func readIntact(ctx context.Context, stores lake.Stores, file string, size int64) ([]byte, error) {
	var errs []error
	for _, store := range stores {
		data, err := store.Read(ctx, file)
		switch {
		case err == nil && int64(len(data)) == size:
			return data, nil
		case err == nil:
			err = fmt.Errorf("it has %d bytes instead of %d. Put the file back, or %s", len(data), size, lake.RebuildRemedy)
		case errors.Is(err, fs.ErrNotExist):
			err = fmt.Errorf("%w. Put the file back, or %s", err, lake.RebuildRemedy)
		}
		errs = append(errs, fmt.Errorf("parquet: %s: cannot rewrite %s: %w", store, file, err))
	}
	return nil, errors.Join(errs...)
}

// joiner makes one file out of a plan's sources. Decoded rows gather in the encoder's batch.
type joiner struct {
	*encoder
	plan          *filePlan
	rowGroupBytes int
	// small holds the row groups that wait to be merged.
	small []*pqfile.RowGroup
}

// join returns nil if no rows are left, or if the file would be the same as before.
func (j *joiner) join(sources []*source) ([]byte, error) {
	plan := j.plan
	out := bytes.NewBuffer(make([]byte, 0, plan.size+plan.size/32))
	j.Start(plan.layout, out)
	j.resetBatch()
	defer j.texts.Reset()
	plan.unchanged = len(sources) == 1 && len(plan.stored) == 1
	for _, s := range sources {
		if err := j.addSource(s); err != nil {
			return nil, fmt.Errorf("parquet: %s: %w", s.name, err)
		}
	}
	if plan.unchanged {
		return nil, nil
	}
	if err := j.addSmall(); err != nil {
		return nil, fmt.Errorf("parquet: %s: %w", plan.partition.inStore(""), err)
	}
	if err := j.Encode(&j.batch); err != nil {
		return nil, err
	}
	if footer, err := j.Finish(); err != nil || footer.Rows == 0 {
		return nil, err
	}
	return out.Bytes(), nil
}

func (j *joiner) addSource(s *source) error {
	f, err := pqfile.Open(s.data)
	if err != nil {
		return err
	}
	j.plan.unchanged = j.plan.unchanged && f.Has(j.plan.layout)
	// Small row groups are merged, but not so eagerly that a first load encodes its rows twice.
	small := int64(j.rowGroupBytes / 256)
	if len(j.plan.stored) > 1 {
		small *= 8
	}
	for _, g := range f.Groups {
		drop, err := j.supersededRows(s, g)
		switch {
		case err != nil:
		case drop != nil:
			j.plan.unchanged = false
			err = j.decode(g, drop)
		case g.Size < small && g.Uncompressed < int64(j.rowGroupBytes/2):
			j.small = append(j.small, g)
		default:
			err = j.Copy(g, &j.reader)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// supersededRows marks the rows of a row group that are to be left out, or returns nil if there are none.
func (j *joiner) supersededRows(s *source, g *pqfile.RowGroup) ([]bool, error) {
	if s.superseded == nil {
		return nil, nil
	}
	j.drop = j.drop[:0]
	var lastID []byte
	var drop bool
	err := j.reader.Strings(g, j.plan.layout.Columns[schema.IDColumn].Name, func(id string) {
		// A document's rows lie together, so one answer serves them all.
		if len(j.drop) == 0 || id != string(lastID) {
			lastID = append(lastID[:0], id...)
			drop = s.superseded(id)
		}
		j.drop = append(j.drop, drop)
	})
	if err != nil || !slices.Contains(j.drop, true) {
		return nil, err
	}
	return j.drop, nil
}

func (j *joiner) addSmall() error {
	if len(j.small) == 1 && j.batch.Rows == 0 {
		return j.Copy(j.small[0], &j.reader)
	}
	for _, g := range j.small {
		if err := j.decode(g, nil); err != nil {
			return err
		}
	}
	return nil
}

// decode adds rows to the batch. If they would not fit, it first writes the batch as a row group.
func (j *joiner) decode(g *pqfile.RowGroup, drop []bool) error {
	decoded := max(g.Rows*len(j.plan.layout.Columns)*pqfile.CellBytes, int(g.Uncompressed))
	if j.batch.Bytes+decoded > j.rowGroupBytes {
		if err := j.Encode(&j.batch); err != nil {
			return err
		}
		j.resetBatch()
	}
	return j.reader.Append(&j.batch, j.plan.layout, g, drop)
}

func (j *joiner) resetBatch() {
	j.batch.Reset(len(j.plan.layout.Columns))
	j.batch.Texts = &j.texts
	j.texts.Reset()
}
