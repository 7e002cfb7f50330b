package format

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"github.com/etl/etl/internal/lake"
)

// A commit writes one manifest of data files and one of delete files, as a rule. Besides
// its own files, each takes in the manifests that lose a file, and those that are no larger
// than what it has so far. Sizes thus double with age, up to manifestFiles, and a snapshot
// has few manifests although a commit writes about as many entries as it changes.

// manifestFiles bounds the files in a manifest, and so what one removed file costs.
const manifestFiles = 256

// ourPrefix starts the names of the manifests and manifest lists that this package writes.
const ourPrefix = "metadata/etl-"

// snapshotWriter encodes the manifests of one new snapshot.
type snapshotWriter struct {
	folder
	id, sequence int64
	parent       *int64
	schema       *iceberg.Schema
	spec         iceberg.PartitionSpec
	// uploads has the files so far. No name is used twice, not even by another attempt.
	uploads []upload
}

type upload struct {
	file string
	data []byte
}

// storeAll writes the files, which no reader looks at before a version names them.
func (w *snapshotWriter) storeAll(ctx context.Context) error {
	return lake.Parallel(len(w.uploads), lake.Requests, func(i int) error { return w.createUnique(ctx, w.uploads[i].file, w.uploads[i].data) })
}

// write returns the contents that base has once added and removed are applied.
func (w *snapshotWriter) write(base *contents, added []*entry, removed map[*entry]bool) (*contents, error) {
	var manifests []*manifest
	for _, content := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		mine := slices.DeleteFunc(slices.Clone(added), func(e *entry) bool { return e.isData() != (content == iceberg.ManifestContentData) })
		old := slices.DeleteFunc(slices.Clone(base.manifests), func(m *manifest) bool { return m.ManifestContent() != content })
		next, err := w.writeManifests(content, old, mine, removed)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, next...)
	}
	files := make([]iceberg.ManifestFile, len(manifests))
	for i, m := range manifests {
		files[i] = m.ManifestFile
	}
	var list bytes.Buffer
	if err := iceberg.WriteManifestList(formatVersion, &list, w.id, w.parent, &w.sequence, 0, files); err != nil {
		return nil, err
	}
	// The list has given the new manifests their sequence number, which later lists must repeat.
	files, err := iceberg.ReadManifestList(bytes.NewReader(list.Bytes()))
	if err != nil {
		return nil, err
	}
	for i, m := range manifests {
		manifests[i] = &manifest{files[i], m.entries}
	}
	return newContents(w.upload("list", list.Bytes()), manifests), nil
}

// upload notes a file to be stored, and returns its location.
func (w *snapshotWriter) upload(kind string, data []byte) string {
	file := fmt.Sprintf("%s%s-%s.avro", ourPrefix, kind, uuid.NewString())
	w.uploads = append(w.uploads, upload{file, data})
	return w.absolute(file)
}

// writeManifests does the work of write for the manifests of one content.
func (w *snapshotWriter) writeManifests(content iceberg.ManifestContent, old []*manifest, added []*entry, removed map[*entry]bool) ([]*manifest, error) {
	var kept []*manifest
	entries := slices.Clone(added)
	for _, m := range old {
		if slices.ContainsFunc(m.entries, func(e *entry) bool { return removed[e] }) {
			entries = append(entries, m.entries...)
		} else if len(m.entries) > 0 {
			kept = append(kept, m)
		}
	}
	slices.SortStableFunc(kept, func(a, b *manifest) int { return cmp.Compare(len(a.entries), len(b.entries)) })
	for len(kept) > 0 && len(kept[0].entries) <= min(len(entries), manifestFiles/2) {
		entries = append(entries, kept[0].entries...)
		kept = kept[1:]
	}
	// Old files are the least likely to go, so they are put together.
	slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Compare(a.SequenceNum(), b.SequenceNum()) })
	for some := range slices.Chunk(entries, manifestFiles) {
		m, err := w.writeManifest(content, some, removed)
		if err != nil {
			return nil, err
		}
		kept = append(kept, m)
	}
	return kept, nil
}

func (w *snapshotWriter) writeManifest(content iceberg.ManifestContent, entries []*entry, removed map[*entry]bool) (*manifest, error) {
	var data bytes.Buffer
	out, err := iceberg.NewManifestWriter(formatVersion, &data, w.spec, w.schema, w.id, iceberg.WithManifestWriterContent(content))
	if err != nil {
		return nil, err
	}
	m := new(manifest)
	for _, e := range entries {
		switch {
		case removed[e]:
			err = out.Delete(e.ManifestEntry)
		case e.SnapshotID() == w.id:
			err = out.Add(e.ManifestEntry)
		default:
			err = out.Existing(e.ManifestEntry)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.name, err)
		}
		if !removed[e] {
			m.entries = append(m.entries, e)
		}
	}
	if err := out.Close(); err != nil {
		return nil, err
	}
	m.ManifestFile, err = out.ToManifestFile(w.upload("manifest", data.Bytes()), int64(data.Len()))
	return m, err
}
