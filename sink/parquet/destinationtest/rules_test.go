package destinationtest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"slices"
	"testing"

	"github.com/etl/etl/sink/parquet"
)

// Each of these destinations breaks one rule.
type (
	stagesInPlace    struct{ parquet.Destination }
	removesNothing   struct{ parquet.Destination }
	hidesLoss        struct{ parquet.Destination }
	discardsAll      struct{ parquet.Destination }
	overwrites       struct{ parquet.Destination }
	listsSiblings    struct{ parquet.Destination }
	decodesPaths     struct{ parquet.Destination }
	limitsInSecret   struct{ parquet.Destination }
	truncates        struct{ parquet.Destination }
	missesOnError    struct{ parquet.Destination }
	mistypesAMethod  struct{ parquet.Destination }
	movesContent     struct{ streaming }
	givesRangeSize   struct{ streaming }
	onlyStages       struct{ streaming }
	publishesForever struct {
		parquet.Destination
		content map[string][]byte
	}
)

func put(ctx context.Context, d parquet.Destination, path string, data []byte) error {
	staged, err := d.Stage(ctx, me, path, data)
	return errors.Join(err, d.Publish(ctx, []parquet.Staged{staged}, nil))
}

func (d stagesInPlace) Stage(ctx context.Context, _ parquet.Owner, path string, data []byte) (parquet.Staged, error) {
	return parquet.Staged{Path: path, Size: int64(len(data))}, put(ctx, d.Destination, path, data)
}

func (d removesNothing) Publish(ctx context.Context, files []parquet.Staged, _ []string) error {
	return d.Destination.Publish(ctx, files, nil)
}

func (d publishesForever) Stage(ctx context.Context, owner parquet.Owner, path string, data []byte) (parquet.Staged, error) {
	staged, err := d.Destination.Stage(ctx, owner, path, data)
	d.content[staged.Token] = slices.Clone(data)
	return staged, err
}

func (d publishesForever) Publish(ctx context.Context, files []parquet.Staged, remove []string) error {
	for _, f := range files {
		if err := put(ctx, d.Destination, f.Path, d.content[f.Token]); err != nil {
			return err
		}
	}
	return d.Destination.Publish(ctx, nil, remove)
}

func (d hidesLoss) Publish(ctx context.Context, files []parquet.Staged, remove []string) error {
	_ = d.Destination.Publish(ctx, files, remove)
	return nil
}

func (d discardsAll) Discard(ctx context.Context, owner parquet.Owner) error {
	owner.Epoch++
	return d.Destination.Discard(ctx, owner)
}

func (d overwrites) Create(ctx context.Context, _ parquet.Owner, path string, data []byte) error {
	return put(ctx, d.Destination, path, data)
}

func (d listsSiblings) List(ctx context.Context, _ string) iter.Seq2[parquet.File, error] {
	return d.Destination.List(ctx, ".")
}

func (d decodesPaths) Read(ctx context.Context, path string) ([]byte, error) {
	path, _ = url.QueryUnescape(path)
	return d.Destination.Read(ctx, path)
}

func (limitsInSecret) MaxPath() int { return 500 }

func (d truncates) Read(ctx context.Context, path string) ([]byte, error) {
	data, err := d.Destination.Read(ctx, path)
	return data[:min(len(data), 1<<20)], err
}

func (d missesOnError) Read(ctx context.Context, path string) ([]byte, error) {
	data, err := d.Destination.Read(ctx, path)
	if err != nil {
		return nil, fs.ErrNotExist
	}
	return data, nil
}

func (mistypesAMethod) MaxPath() int64 { return 500 }

type streaming interface {
	parquet.Destination
	parquet.Streamer
}

func (d movesContent) StageAll(ctx context.Context, owner parquet.Owner, files []parquet.Upload) ([]parquet.Staged, error) {
	for _, f := range files {
		_, _ = io.Copy(io.Discard, f.Content)
	}
	return d.streaming.StageAll(ctx, owner, files)
}

func (d givesRangeSize) ReadRange(ctx context.Context, path string, p []byte, offset int64) (int64, error) {
	_, err := d.streaming.ReadRange(ctx, path, p, offset)
	return int64(len(p)), err
}

func (d onlyStages) WriteAll(ctx context.Context, owner parquet.Owner, files []parquet.Upload) error {
	_, err := d.StageAll(ctx, owner, files)
	return err
}

func TestEachRuleCatchesADestinationThatBreaksIt(t *testing.T) {
	dir := func() parquet.Destination { return parquet.Dir(t.TempDir()) }
	broken := map[string]parquet.Destination{
		"StagedFilesAreHidden":      stagesInPlace{dir()},
		"PublishFromAnotherProcess": removesNothing{dir()},
		"RepeatedPublish":           publishesForever{dir(), map[string][]byte{}},
		"StagedFileIsGone":          hidesLoss{dir()},
		"Discard":                   discardsAll{dir()},
		"Create":                    overwrites{dir()},
		"List":                      listsSiblings{dir()},
		"OddPaths":                  decodesPaths{dir()},
		"LongPaths":                 limitsInSecret{dir()},
		"ManyAndLargeFiles":         truncates{dir()},
		"StageAll":                  movesContent{dir().(streaming)},
		"ReadRange":                 givesRangeSize{dir().(streaming)},
		"WriteAll":                  onlyStages{dir().(streaming)},
		"Cancellation":              missesOnError{dir()},
		"OptionalMethods":           mistypesAMethod{dir()},
	}
	for _, r := range rules {
		if r.try(t.Context(), func() parquet.Destination { return broken[r.name] }) == "" {
			t.Errorf("%s passed %T", r.name, broken[r.name])
		}
	}
}
