package table

import (
	"bytes"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/etl/etl/internal/lake"
	hive "github.com/etl/etl/partition"
)

// keepQueryable gives a plain table a file without rows for as long as it has no other,
// since readers find its columns only in files. It reports whether that changes the table.
func (r *recorder) keepQueryable(ctx context.Context, t *table) (changed bool, err error) {
	l := r.retention.ledgers[t.Name]
	switch empty := l.Bytes == 0; {
	case !empty && l.EmptyFile != "":
		r.in.Remove = append(r.in.Remove, l.EmptyFile)
		l.EmptyFile = ""
	case empty && (l.EmptyFile == "" || t.rewrite):
		if err := r.stageEmptyFile(ctx, t, l); err != nil {
			return false, err
		}
	default:
		return false, nil
	}
	return true, r.retention.save(ctx, t.Name)
}

func (r *recorder) stageEmptyFile(ctx context.Context, t *table, l *ledger) error {
	if l.EmptyFile == "" {
		folder, err := r.emptyFolder(ctx, t)
		if err != nil {
			return err
		}
		l.EmptyFile = path.Join(t.Name, folder, r.planner.newFile("").Name)
	}
	layout, err := t.fileLayout()
	if err != nil {
		return err
	}
	e, giveBack := r.adopter.buffer.borrow()
	defer giveBack()
	var file bytes.Buffer
	e.Start(layout, &file)
	if _, err := e.Finish(); err != nil {
		return err
	}
	return r.stager.addSame(ctx, lake.BytesUpload(l.EmptyFile, file.Bytes()))
}

// emptyFolder chooses the partition for that file. Readers take the keys and their types from its name.
func (r *recorder) emptyFolder(ctx context.Context, t *table) (folder string, _ error) {
	records, err := r.state.partitions(ctx, t.Name)
	if err != nil {
		return "", err
	}
	for _, id := range slices.Sorted(maps.Keys(records)) {
		if !strings.Contains(records[id].Folder, "="+hive.Null) {
			return records[id].storedFolder(), nil
		}
	}
	// pyarrow refuses a key that is null in every folder. But a made-up text would change the type of other tasks' keys.
	value := "none"
	if t.MayBeShared() {
		value = hive.Null
	}
	for _, key := range t.Schema.Keys {
		folder = path.Join(folder, key+"="+value)
	}
	return folder, nil
}
