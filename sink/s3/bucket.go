package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon"
)

// bucket makes single requests, with retries, and returns errors that are fit for the task.
type bucket struct {
	*Config
	client *awss3.Client
	policy amazon.Policy
}

// retry makes a request under the bucket's policy.
func retry[Out any](ctx context.Context, b *bucket, try func(context.Context) (Out, error)) (Out, error) {
	out, err := amazon.Retry(ctx, b.policy, try)
	return out, explain(err)
}

// call is retry for a request that has no body to rewind or read.
func call[In, Out any](ctx context.Context, b *bucket, op func(context.Context, In, ...func(*awss3.Options)) (Out, error), in In) (Out, error) {
	return retry(ctx, b, func(ctx context.Context) (Out, error) { return op(ctx, in) })
}

func explain(err error) error {
	code := amazon.Code(err)
	switch {
	case code == "NoSuchKey":
		return fs.ErrNotExist
	case amazon.Status(err) == http.StatusPreconditionFailed:
		return fs.ErrExist
	case code == "NoSuchUpload":
		return errNoUpload
	case amazon.Status(err) == http.StatusMovedPermanently:
		err = fmt.Errorf("the bucket is in another region, so set Config.Region or AWS_REGION: %w", err)
	}
	return amazon.Explain(err)
}

// each calls do for all items, several at once, and stops at the first error.
func each[T any](ctx context.Context, limit int, items []T, do func(ctx context.Context, i int, item T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, i, item)
		})
	}
	return group.Wait()
}

// optional returns nil for a zero value, which keeps its header out of the request.
func optional[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// fromStart returns a new stream of the content. That of a failed request may still be in use.
func fromStart(content *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(content, 0, content.Size())
}

func contentMD5(content *io.SectionReader) (*string, error) {
	sum := md5.New()
	_, err := io.CopyN(sum, fromStart(content), content.Size())
	return new(base64.StdEncoding.EncodeToString(sum.Sum(nil))), err
}

func (b *bucket) putInput(key string) *awss3.PutObjectInput {
	return &awss3.PutObjectInput{
		Bucket: &b.Bucket, Key: &key, ServerSideEncryption: types.ServerSideEncryption(b.Encryption),
		SSEKMSKeyId: optional(b.KMSKeyID), BucketKeyEnabled: optional(b.BucketKey),
	}
}

func (b *bucket) put(ctx context.Context, in *awss3.PutObjectInput, content *io.SectionReader) (err error) {
	if in.ContentMD5, err = contentMD5(content); err != nil {
		return err
	}
	_, err = retry(ctx, b, func(ctx context.Context) (*awss3.PutObjectOutput, error) {
		in.Body = fromStart(content)
		return b.client.PutObject(ctx, in)
	})
	return err
}

// create writes an object unless its key is taken, and then returns fs.ErrExist.
func (b *bucket) create(ctx context.Context, key string, data []byte) error {
	in := b.putInput(key)
	in.IfNoneMatch = new("*")
	return b.put(ctx, in, section(data))
}

func (b *bucket) get(ctx context.Context, key string) ([]byte, error) {
	data, err := retry(ctx, b, func(ctx context.Context) ([]byte, error) {
		out, err := b.client.GetObject(ctx, &awss3.GetObjectInput{Bucket: &b.Bucket, Key: &key})
		if err != nil {
			return nil, err
		}
		defer out.Body.Close()
		data := bytes.NewBuffer(make([]byte, 0, min(aws.ToInt64(out.ContentLength), 1<<30)+bytes.MinRead))
		_, err = data.ReadFrom(out.Body)
		return data.Bytes(), err
	})
	return data, b.explainMissing(ctx, key, err)
}

// getRange fills p as far as the object reaches, and returns the object's size.
func (b *bucket) getRange(ctx context.Context, key string, p []byte, offset int64) (size int64, err error) {
	in := &awss3.GetObjectInput{Bucket: &b.Bucket, Key: &key, Range: new(fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(p))-1))}
	size, err = retry(ctx, b, func(ctx context.Context) (int64, error) {
		out, err := b.client.GetObject(ctx, in)
		if err != nil {
			return 0, err
		}
		defer out.Body.Close()
		// A host may answer with the whole object, if that is what the range covers.
		first, last, size := int64(0), int64(0), aws.ToInt64(out.ContentLength)
		if out.ContentRange != nil {
			_, err = fmt.Sscanf(*out.ContentRange, "bytes %d-%d/%d", &first, &last, &size)
		}
		if err != nil || first != offset {
			return 0, etl.Permanent(fmt.Errorf("the host answers a request for %s with the range %q", *in.Range, aws.ToString(out.ContentRange)))
		}
		_, err = io.ReadFull(out.Body, p[:min(int64(len(p)), max(size-offset, 0))])
		return size, err
	})
	if amazon.Status(err) != http.StatusRequestedRangeNotSatisfiable {
		return size, b.explainMissing(ctx, key, err)
	}
	object, err := b.head(ctx, key)
	if err != nil {
		return 0, err
	}
	return aws.ToInt64(object.ContentLength), nil
}

// explainMissing is for the error of a download. A reply that quotes a key which XML cannot
// hold is unreadable. A listing then tells whether it is the object that is missing, or the bucket.
func (b *bucket) explainMissing(ctx context.Context, key string, err error) error {
	if amazon.Status(err) != http.StatusNotFound || amazon.Code(err) != "" {
		return err
	}
	objects, _, err := b.listPage(ctx, key, "")
	if err != nil {
		return err
	}
	if len(objects) > 0 && *objects[0].Key == key {
		return errors.New("the host lists the object, but does not give it")
	}
	return fs.ErrNotExist
}

func (b *bucket) head(ctx context.Context, key string) (*awss3.HeadObjectOutput, error) {
	out, err := call(ctx, b, b.client.HeadObject, &awss3.HeadObjectInput{Bucket: &b.Bucket, Key: &key})
	if amazon.Status(err) == http.StatusNotFound { // The reply has no body, and so no code.
		return nil, fs.ErrNotExist
	}
	return out, err
}

// copy keeps the object's metadata. Class and encryption are not inherited.
func (b *bucket) copy(ctx context.Context, from, to, class string) error {
	source := strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(b.Bucket + "/" + from))
	_, err := retry(ctx, b, func(ctx context.Context) (*awss3.CopyObjectOutput, error) {
		return b.client.CopyObject(ctx, &awss3.CopyObjectInput{
			Bucket: &b.Bucket, Key: &to, CopySource: &source, StorageClass: types.StorageClass(class),
			ServerSideEncryption: types.ServerSideEncryption(b.Encryption),
			SSEKMSKeyId:          optional(b.KMSKeyID), BucketKeyEnabled: optional(b.BucketKey),
		})
	})
	return err
}

// remove deletes objects one by one: hosts disagree about the checksum that DeleteObjects needs.
func (b *bucket) remove(ctx context.Context, keys ...string) error {
	return each(ctx, concurrency, keys, func(ctx context.Context, _ int, key string) error {
		_, err := call(ctx, b, b.client.DeleteObject, &awss3.DeleteObjectInput{Bucket: &b.Bucket, Key: &key})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("deleting %s: %w", key, err)
		}
		return nil
	})
}

// list yields the objects whose keys start with prefix.
func (b *bucket) list(ctx context.Context, prefix string) iter.Seq2[types.Object, error] {
	return func(yield func(types.Object, error) bool) {
		token := ""
		for {
			objects, next, err := b.listPage(ctx, prefix, token)
			if err != nil {
				yield(types.Object{}, err)
				return
			}
			for _, object := range objects {
				// Consoles stand in for folders with empty objects.
				isFolder := strings.HasSuffix(*object.Key, "/")
				if !isFolder && !yield(object, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			token = next
		}
	}
}

// listPage returns one page of a listing, and the token of the next if there is one.
//
// A key may hold characters that XML cannot, so it asks for the keys URL-encoded.
// Some hosts ignore that, and the reply says which kind this one is.
func (b *bucket) listPage(ctx context.Context, prefix, token string) (objects []types.Object, next string, err error) {
	page, err := call(ctx, b, b.client.ListObjectsV2, &awss3.ListObjectsV2Input{
		Bucket: &b.Bucket, Prefix: &prefix, ContinuationToken: optional(token), EncodingType: types.EncodingTypeUrl,
	})
	if err != nil {
		return nil, "", err
	}
	for i, object := range page.Contents {
		key := aws.ToString(object.Key)
		if page.EncodingType == types.EncodingTypeUrl {
			key, err = url.QueryUnescape(key)
			if err != nil {
				return nil, "", fmt.Errorf("the listing has the key %q: %w", *object.Key, err)
			}
		}
		page.Contents[i].Key = &key
	}
	return page.Contents, aws.ToString(page.NextContinuationToken), nil
}
