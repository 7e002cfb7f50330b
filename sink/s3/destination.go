package s3

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
)

// A staged file is the object stagedFolder + token. The token is
// <owner>/<epoch>/<time>-<random>, with both numbers in 16 hexadecimal digits so
// that an owner's tokens sort by age. It is also the object's tokenMetadata,
// which the published copy keeps.
//
// An uncompleted multipart upload would save the copy, but hosts expire those:
// MinIO after a day, S3 by a usual lifecycle rule. A task that was down for
// longer would lose a commit that it had recorded.
const (
	stagedFolder  = "_etl/staged/"
	tokenMetadata = "etl-staged"
)

var (
	_ parquet.Destination  = (*Destination)(nil)
	_ parquet.Streamer     = (*Destination)(nil)
	_ parquet.DirectWriter = (*Destination)(nil)
	_ parquet.PathLimiter  = (*Destination)(nil)
	_ parquet.IdleCloser   = (*Destination)(nil)
	_ etl.Validator        = (*Destination)(nil)
	_ etl.Pinger           = (*Destination)(nil)
)

func newToken(owner parquet.Owner) string {
	return fmt.Sprintf("%s/%016x/%016x-%s", owner.ID, owner.Epoch, time.Now().UnixNano(), rand.Text()[:10])
}

// Stage implements [parquet.Destination].
func (d *Destination) Stage(ctx context.Context, owner parquet.Owner, path string, data []byte) (parquet.Staged, error) {
	return d.stage(ctx, owner, parquet.Upload{Path: path, Content: section(data)})
}

// StageAll implements [parquet.Streamer].
func (d *Destination) StageAll(ctx context.Context, owner parquet.Owner, files []parquet.Upload) ([]parquet.Staged, error) {
	staged := make([]parquet.Staged, len(files))
	return staged, each(ctx, concurrency, files, func(ctx context.Context, i int, f parquet.Upload) (err error) {
		staged[i], err = d.stage(ctx, owner, f)
		return err
	})
}

func (d *Destination) stage(ctx context.Context, owner parquet.Owner, f parquet.Upload) (parquet.Staged, error) {
	token, size := newToken(owner), f.Content.Size()
	err := d.withKey(ctx, f.Path, func(b *bucket, _ string) error {
		if size > maxCopySize {
			return etl.Permanent(fmt.Errorf("the file has %d bytes, and S3 copies 5 GiB at most", size))
		}
		in := b.putInput(d.key(stagedFolder + token))
		in.Metadata = map[string]string{tokenMetadata: token}
		return b.upload(ctx, in, *in.Key+uploadMarker, f.Content)
	})
	return parquet.Staged{Path: f.Path, Size: size, Token: token}, err
}

// WriteAll implements [parquet.DirectWriter].
func (d *Destination) WriteAll(ctx context.Context, owner parquet.Owner, files []parquet.Upload) error {
	return each(ctx, concurrency, files, func(ctx context.Context, _ int, f parquet.Upload) error {
		return d.withKey(ctx, f.Path, func(b *bucket, key string) error {
			in := b.putInput(key)
			in.StorageClass = types.StorageClass(d.classOf(f.Path))
			// The replies of a multipart upload quote its key.
			if strings.ContainsFunc(key, notInXML) {
				return b.put(ctx, in, f.Content)
			}
			return b.upload(ctx, in, d.key(stagedFolder+newToken(owner)+uploadMarker), f.Content)
		})
	})
}

// Publish implements [parquet.Destination].
func (d *Destination) Publish(ctx context.Context, files []parquet.Staged, remove []string) error {
	err := each(ctx, concurrency, files, func(ctx context.Context, _ int, f parquet.Staged) error {
		return d.withKey(ctx, f.Path, func(b *bucket, key string) error {
			err := b.copy(ctx, d.key(stagedFolder+f.Token), key, d.classOf(f.Path))
			if errors.Is(err, fs.ErrNotExist) {
				return b.checkPublished(ctx, key, f)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	// Readers are waiting for the old files to go, so those come first.
	names := append([]string(nil), remove...)
	for _, f := range files {
		names = append(names, stagedFolder+f.Token)
	}
	return each(ctx, 2*concurrency, names, func(ctx context.Context, _ int, name string) error {
		return d.withKey(ctx, name, func(b *bucket, key string) error { return b.remove(ctx, key) })
	})
}

func (d *Destination) classOf(path string) string {
	if strings.HasSuffix(path, ".parquet") && !strings.HasPrefix(path, "_etl/") && !strings.Contains(path, "/_delta_log/") {
		return d.cfg.StorageClass
	}
	return ""
}

// checkPublished tells a staged file that was used up from one that somebody deleted.
func (b *bucket) checkPublished(ctx context.Context, key string, f parquet.Staged) error {
	object, err := b.head(ctx, key)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && aws.ToInt64(object.ContentLength) == f.Size {
		// The file that this one replaces may have the same size, but it has an older token.
		found := object.Metadata[tokenMetadata]
		if found == "" || found >= f.Token {
			return nil
		}
	}
	return etl.Permanent(fmt.Errorf("%s%s has vanished: %w", stagedFolder, f.Token, parquet.ErrStagedGone))
}

// Discard implements [parquet.Destination].
func (d *Destination) Discard(ctx context.Context, owner parquet.Owner) error {
	return d.withKey(ctx, stagedFolder+owner.ID, func(b *bucket, folder string) error {
		var stale []string
		for object, err := range b.list(ctx, folder+"/") {
			if err != nil {
				return err
			}
			digits, _, _ := strings.Cut(strings.TrimPrefix(*object.Key, folder+"/"), "/")
			epoch, err := strconv.ParseUint(digits, 16, 64)
			if err == nil && epoch < owner.Epoch {
				stale = append(stale, *object.Key)
			}
		}
		return each(ctx, concurrency, stale, func(ctx context.Context, _ int, key string) error {
			if strings.HasSuffix(key, uploadMarker) {
				if err := b.abortMarked(ctx, key, d.key("")); err != nil {
					return err
				}
			}
			return b.remove(ctx, key)
		})
	})
}

// Create implements [parquet.Destination]. The first call makes sure that the
// host honours conditional writes, since one that does not overwrites in silence.
func (d *Destination) Create(ctx context.Context, owner parquet.Owner, path string, data []byte) error {
	return d.withKey(ctx, path, func(b *bucket, key string) error {
		if !d.conditional.Load() {
			// The probe is named like a staged file, so that Discard removes it after a crash.
			probe := d.key(stagedFolder + newToken(owner))
			if err := b.probeConditionalWrites(ctx, probe); err != nil {
				return err
			}
			if err := b.remove(ctx, probe); err != nil {
				return err
			}
			d.conditional.Store(true)
		}
		return b.create(ctx, key, data)
	})
}

// Read implements [parquet.Destination].
func (d *Destination) Read(ctx context.Context, path string) (data []byte, err error) {
	err = d.withKey(ctx, path, func(b *bucket, key string) error {
		data, err = b.get(ctx, key)
		return err
	})
	return data, err
}

// ReadRange implements [parquet.Streamer].
func (d *Destination) ReadRange(ctx context.Context, path string, p []byte, offset int64) (size int64, err error) {
	err = d.withKey(ctx, path, func(b *bucket, key string) error {
		size, err = b.getRange(ctx, key, p, offset)
		return err
	})
	return size, err
}

// List implements [parquet.Destination].
func (d *Destination) List(ctx context.Context, folder string) iter.Seq2[parquet.File, error] {
	if folder == "." {
		folder = ""
	}
	return func(yield func(parquet.File, error) bool) {
		err := d.withKey(ctx, folder, func(b *bucket, prefix string) error {
			if folder != "" {
				prefix += "/"
			}
			for object, err := range b.list(ctx, prefix) {
				if err != nil {
					return err
				}
				path := strings.TrimPrefix(*object.Key, d.key(""))
				if !yield(parquet.File{Path: path, Size: aws.ToInt64(object.Size), Modified: aws.ToTime(object.LastModified)}, nil) {
					break
				}
			}
			return nil
		})
		if err != nil {
			yield(parquet.File{}, err)
		}
	}
}
