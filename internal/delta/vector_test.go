package delta

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/etl/etl/internal/table"
)

func TestVectorIsSpeltAsSparkSpellsIt(t *testing.T) {
	// Spark 4.0 wrote these after deleting the second row of a file.
	const content = "0100000022d1d339640100000000000000000000003a3000000100000000000000100000000100eebd85f4"
	sparks := &deletionVector{storedByUUID, "g]^iFK^F?zW//mc4K{h=", new(int32(1)), 34, 1}

	file, data, err := vectors{}.Encode(0, table.Marks{Unused: "x.parquet", Rows: roaring.BitmapOf(1)})
	if err != nil || hex.EncodeToString(data) != content {
		t.Errorf("the file is %x: %v", data, err)
	}
	file.Size, file.Rows = int64(len(data)), 1
	ours := vectorOf([]table.DeleteFile{file})
	if ours.Size != sparks.Size || *ours.Offset != *sparks.Offset || ours.file() != file.Path || !ours.isOurs() {
		t.Errorf("%s has the reference %+v", file.Path, ours)
	}
	if sparks.file() != "deletion_vector_34aaa054-9198-4cac-b704-48b20e29dcd8.bin" || sparks.isOurs() {
		t.Errorf("Spark's vector is taken for %s, or for ours", sparks.file())
	}
}

// mark is an application's nth commit, which gives each of its first commit's files a new vector.
func mark(files, n int) Commit {
	c := replace("a", n)
	c.Add, c.Remove = nil, nil
	vector := func(n int) []table.DeleteFile {
		return []table.DeleteFile{{Info: fmt.Sprint(n), Size: 50, Rows: int64(n)}}
	}
	for i := range files {
		switch f := (table.File{Path: fmt.Sprint("file", i), Size: 1, Stats: `{"numRecords":100000}`}); n {
		case 1:
			c.Add = append(c.Add, f)
		case 2:
			c.Mark = append(c.Mark, table.Marked{File: table.File{Path: f.Path, Deletes: vector(n)}})
		default:
			c.Mark = append(c.Mark, table.Marked{File: table.File{Path: f.Path, Deletes: vector(n)}, Before: vector(n - 1)})
		}
	}
	return c
}

func TestTurningVectorsOn(t *testing.T) {
	m := newStore()
	commit(t, m.log(), mark(1, 1))
	l := New(m, "T", Options{DeletionVectors: true})
	for n := 2; n <= 11; n++ {
		commit(t, l, mark(1, n))
	}
	s := m.read(t)
	if s.checkpointed != s.version {
		t.Fatal("the last version has no checkpoint")
	}
	got, _ := json.Marshal([]any{s.protocol, s.metadata.Configuration, s.files["file0"].Stats, s.files["file0"].DeletionVector.Cardinality, len(s.tombstones)})
	const want = `[{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["deletionVectors"],"writerFeatures":["appendOnly","invariants","deletionVectors"]},` +
		`{"delta.enableDeletionVectors":"true"},"{\"numRecords\":100000,\"tightBounds\":false}",11,10]`
	if string(got) != want {
		t.Errorf("the checkpoint has\n%s, want\n%s", got, want)
	}
}

// Readers refuse a whole table for one null in the place of an empty map or list.
func TestWhatComesFromACheckpointIsWrittenWithoutNulls(t *testing.T) {
	m := newStore()
	commit(t, m.log(), mark(1, 1))
	for n := 1; n <= 10; n++ {
		commit(t, m.log(), replace("b", n))
	}
	l := New(m, "T", Options{DeletionVectors: true})
	commit(t, l, mark(1, 2))
	version := string(m.files[l.path(11, commitSuffix)].data)
	if l.state.checkpointed != 10 || !strings.Contains(version, `"partitionColumns":[]`) || strings.Contains(version, ":null") {
		t.Errorf("after checkpoint %d comes %s", l.state.checkpointed, version)
	}
}
