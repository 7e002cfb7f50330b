//go:build integration

package s3_test

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
)

// A file of 128 MiB is written and stored, and then copied by row groups and decoded, as a compaction would.
func TestLargeFileIsNeverInMemory(t *testing.T) {
	const fileBytes, maxHeap = 128 << 20, 48 << 20
	endpoint := testenv.StartMinIO(t)
	testenv.IsolateAWS(t, endpoint)
	minio := s3.New(s3.Config{Bucket: attach(t, nil, endpoint).name, Endpoint: endpoint, PathStyle: true})
	defer minio.CloseIdleConnections()
	layout, err := pqfile.NewLayout([]etl.Column{{Name: "noise", Kind: etl.KindList, Fields: []etl.Column{{Kind: etl.KindBinary}}}})
	must(t, err)

	peak := watchHeap(t.Context())
	buffer := lake.NewBuffer(1 << 20)
	defer buffer.Close()
	w := pqfile.NewFastWriter(compress.Codecs.Snappy)
	w.Start(layout, buffer)
	random, want := rand.NewChaCha8([32]byte{}), crc32.NewIEEE()
	for w.Size() < fileBytes {
		must(t, w.Encode(noise(random, want)))
	}
	written, err := w.Finish()
	must(t, err)

	for _, to := range []parquet.Destination{parquet.Dir(t.TempDir()), minio} {
		streamer := to.(parquet.Streamer)
		staged, err := streamer.StageAll(t.Context(), owner, []parquet.Upload{parquet.Upload(buffer.Upload("T/1.parquet"))})
		must(t, errors.Join(err, to.Publish(t.Context(), staged, nil)))
		f, err := pqfile.OpenAt(rangeReader{t.Context(), streamer}, written.Size)
		must(t, err)

		var reader pqfile.Reader
		w.Start(layout, io.Discard)
		for _, g := range f.Groups {
			must(t, w.Copy(g, &reader))
		}
		copied, err := w.Finish()
		must(t, err)
		got := crc32.NewIEEE()
		must(t, reader.Split(f, layout, 1<<20, nil, func(b *pqfile.Batch) error {
			for _, cell := range b.Vectors[0].Cells {
				got.Write(b.Texts.At(cell))
			}
			return nil
		}))
		if copied.Size != written.Size || got.Sum32() != want.Sum32() {
			t.Errorf("%s: the copy has %d of %d bytes, and the checksum is %x, want %x", to, copied.Size, written.Size, got.Sum32(), want.Sum32())
		}
	}
	used := peak()
	if t.Logf("a file of %d MiB took %d MiB of heap", written.Size>>20, used>>20); used > maxHeap {
		t.Errorf("that is more than %d MiB", maxHeap>>20)
	}
}

// noise returns 4 MiB of rows that do not compress, and writes their cells to sum.
func noise(random io.Reader, sum io.Writer) *pqfile.Batch {
	const rows = 4096
	b := &pqfile.Batch{Rows: rows, Texts: new(pqfile.Texts), Vectors: []pqfile.Vector{{Levels: slices.Repeat([]int16{1}, rows)}}}
	var cell pqfile.CellBuilder
	item := make([]byte, 1024)
	for range rows {
		_, _ = random.Read(item)
		cell.Reset()
		cell.Open()
		cell.Text(string(item))
		cell.Close()
		ref := b.Texts.AddBinary(cell.Cell())
		b.Vectors[0].Cells = append(b.Vectors[0].Cells, ref)
		_, _ = sum.Write(b.Texts.At(ref))
	}
	return b
}

type rangeReader struct {
	ctx  context.Context
	from parquet.Streamer
}

func (r rangeReader) ReadAt(p []byte, offset int64) (int, error) {
	if _, err := r.from.ReadRange(r.ctx, "T/1.parquet", p, offset); err != nil {
		return 0, err
	}
	return len(p), nil
}

// watchHeap returns a function that ends the watch, and tells by how much the live heap has grown at most.
func watchHeap(ctx context.Context) (peak func() uint64) {
	live := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before := live()
	ctx, stop := context.WithCancel(ctx)
	result := make(chan uint64, 1)
	go func() {
		most := before
		for ctx.Err() == nil {
			most = max(most, live())
			time.Sleep(2 * time.Millisecond)
		}
		result <- most - before
	}()
	return func() uint64 {
		stop()
		return <-result
	}
}
