package s3

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"

	"github.com/etl/etl"
)

// Ping does to an empty object what a commit does to its files, with the
// configured storage class and encryption. It lists, writes on condition, reads,
// copies and deletes.
func (d *Destination) Ping(ctx context.Context) error {
	return d.withKey(ctx, "", func(shared *bucket, folder string) error {
		b := *shared
		b.policy = b.policy.ForPing()
		probe := folder + stagedFolder + "ping-" + rand.Text()
		// Unlike HeadBucket, a listing has an error body that says what is wrong.
		if _, _, err := b.listPage(ctx, probe, ""); err != nil {
			return fmt.Errorf("listing: %w", err)
		}
		copied := probe + "-copy"
		err := b.probeCommit(ctx, probe, copied)
		return cmp.Or(err, b.remove(ctx, probe, copied))
	})
}

func (b *bucket) probeCommit(ctx context.Context, probe, copied string) error {
	if err := b.probeConditionalWrites(ctx, probe); err != nil {
		return fmt.Errorf("writing: %w", err)
	}
	if _, err := b.get(ctx, probe); err != nil {
		return fmt.Errorf("reading: %w", err)
	}
	if err := b.copy(ctx, probe, copied, b.StorageClass); err != nil {
		return fmt.Errorf("copying: %w", err)
	}
	return nil
}

// probeConditionalWrites creates an object twice, and expects the host to refuse
// the second time. The caller removes the object.
func (b *bucket) probeConditionalWrites(ctx context.Context, key string) error {
	for range 2 {
		err := b.create(ctx, key, nil)
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return etl.Permanent(errors.New("the host ignores If-None-Match, so tasks could overwrite each other's commits: use a host with conditional writes"))
}
