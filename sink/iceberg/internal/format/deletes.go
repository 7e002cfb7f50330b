package format

import (
	"bytes"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
)

// A position delete file has a row for each deleted row: the data file's location, and the
// row's position in it. Each of ours names one data file, which is all that some readers
// can apply. Since locations are absolute, each store gets a delete file of its own.

// The field ids of a delete file's columns.
const (
	deletePathID     = 2147483546
	deletePositionID = 2147483545
)

func deleteColumns() []etl.Column {
	return []etl.Column{{Name: "file_path", Kind: etl.KindString}, {Name: "pos", Kind: etl.KindInt64}}
}

// deleteGroupRows bounds a delete file's row groups, and so the memory that it takes to write or read one.
const deleteGroupRows = 1 << 16

// deleteEncoder writes delete files. It is safe for concurrent use.
type deleteEncoder struct {
	layout    *pqfile.Layout
	newWriter func() pqfile.Writer
	// writers holds idle ones, since a commit has many small files.
	writers sync.Pool
}

func newDeleteEncoder(newWriter func() pqfile.Writer) (*deleteEncoder, error) {
	ids := map[string]int32{"file_path": deletePathID, "pos": deletePositionID}
	layout, err := pqfile.Options{Required: true, FieldID: func(path []string) int32 { return ids[path[0]] }}.Layout(deleteColumns())
	return &deleteEncoder{layout: layout, newWriter: newWriter}, err
}

func (e *deleteEncoder) encode(dataFile string, rows *roaring.Bitmap) ([]byte, error) {
	w, ok := e.writers.Get().(pqfile.Writer)
	if !ok {
		w = e.newWriter()
	}
	var file bytes.Buffer
	w.Start(e.layout, &file)
	texts := new(pqfile.Texts)
	positions := make([]uint64, min(rows.GetCardinality(), deleteGroupRows))
	paths := slices.Repeat([]uint64{texts.AddBinary(dataFile)}, len(positions))
	present := slices.Repeat([]int16{1}, len(positions))
	iterator := rows.ManyIterator()
	for n := iterator.NextMany64(0, positions); n > 0; n = iterator.NextMany64(0, positions) {
		vectors := []pqfile.Vector{{Levels: present[:n], Cells: paths[:n]}, {Levels: present[:n], Cells: positions[:n]}}
		if err := w.Encode(&pqfile.Batch{Rows: n, Vectors: vectors, Texts: texts}); err != nil {
			return nil, err
		}
	}
	if _, err := w.Finish(); err != nil {
		return nil, err
	}
	e.writers.Put(w)
	return file.Bytes(), nil
}

// decodeDeletes returns the positions in a delete file that names one data file.
func decodeDeletes(content []byte) (*roaring.Bitmap, error) {
	file, err := pqfile.Open(content)
	if err != nil {
		return nil, err
	}
	rows := roaring.New()
	var reader pqfile.Reader
	for _, group := range file.Groups {
		positions, err := reader.Column(group, deleteColumns()[1], new(pqfile.Texts))
		if err != nil {
			return nil, err
		}
		for _, position := range positions.Cells {
			rows.Add(uint32(position))
		}
	}
	return rows, nil
}
