package s3

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// An unfinished multipart upload is billed until it is aborted, and MinIO lists
// such uploads only by their exact key. So for as long as a key may have any, a
// marker exists among the staged files, where Discard can find it. It holds the key.
const uploadMarker = ".upload"

var errNoUpload = errors.New("the multipart upload has vanished")

// upload stores an object, in parts if it is large.
func (b *bucket) upload(ctx context.Context, in *awss3.PutObjectInput, marker string, content *io.SectionReader) error {
	if content.Size() <= int64(b.PartSize) {
		return b.put(ctx, in, content)
	}
	if err := b.put(ctx, b.putInput(marker), section([]byte(*in.Key))); err != nil {
		return err
	}
	if err := b.uploadParts(ctx, in, content); err != nil {
		return err
	}
	// A request to start that lost its reply has left an upload of its own.
	if err := b.abort(ctx, *in.Key); err != nil {
		return err
	}
	return b.remove(ctx, marker)
}

func (b *bucket) uploadParts(ctx context.Context, in *awss3.PutObjectInput, content *io.SectionReader) error {
	started, err := call(ctx, b, b.client.CreateMultipartUpload, &awss3.CreateMultipartUploadInput{
		Bucket: in.Bucket, Key: in.Key, Metadata: in.Metadata, ContentType: in.ContentType, StorageClass: in.StorageClass,
		ServerSideEncryption: in.ServerSideEncryption, SSEKMSKeyId: in.SSEKMSKeyId, BucketKeyEnabled: in.BucketKeyEnabled,
	})
	if err != nil {
		return err
	}
	var chunks []*io.SectionReader
	for start := int64(0); start < content.Size(); start += int64(b.PartSize) {
		chunks = append(chunks, io.NewSectionReader(content, start, min(int64(b.PartSize), content.Size()-start)))
	}
	parts := make([]types.CompletedPart, len(chunks))
	err = each(ctx, 4, chunks, func(ctx context.Context, i int, chunk *io.SectionReader) error {
		number := int32(i + 1)
		sum, err := contentMD5(chunk)
		if err != nil {
			return err
		}
		out, err := retry(ctx, b, func(ctx context.Context) (*awss3.UploadPartOutput, error) {
			return b.client.UploadPart(ctx, &awss3.UploadPartInput{
				Bucket: in.Bucket, Key: in.Key, UploadId: started.UploadId, PartNumber: &number,
				ContentMD5: sum, Body: fromStart(chunk),
			})
		})
		if err == nil {
			parts[i] = types.CompletedPart{PartNumber: &number, ETag: out.ETag}
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = call(ctx, b, b.client.CompleteMultipartUpload, &awss3.CompleteMultipartUploadInput{
		Bucket: in.Bucket, Key: in.Key, UploadId: started.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	if errors.Is(err, errNoUpload) {
		// An earlier try may have completed it and lost its reply. The key is this call's alone.
		object, err := b.head(ctx, *in.Key)
		if err == nil && aws.ToInt64(object.ContentLength) == content.Size() {
			return nil
		}
	}
	return err
}

// abortMarked drops the uploads that a marker stands for. An empty marker is named after their key.
func (b *bucket) abortMarked(ctx context.Context, marker, prefix string) error {
	content, err := b.get(ctx, marker)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	key := cmp.Or(string(content), strings.TrimSuffix(marker, uploadMarker))
	if !strings.HasPrefix(key, prefix) {
		return nil // The marker was copied here from another destination.
	}
	return b.abort(ctx, key)
}

// abort drops a key's unfinished uploads. There is one for each try at most, which one page holds.
func (b *bucket) abort(ctx context.Context, key string) error {
	listed, err := call(ctx, b, b.client.ListMultipartUploads, &awss3.ListMultipartUploadsInput{Bucket: &b.Bucket, Prefix: &key})
	if errors.Is(err, errNoUpload) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, upload := range listed.Uploads {
		if aws.ToString(upload.Key) != key {
			continue
		}
		_, err := call(ctx, b, b.client.AbortMultipartUpload, &awss3.AbortMultipartUploadInput{Bucket: &b.Bucket, Key: &key, UploadId: upload.UploadId})
		if err != nil && !errors.Is(err, errNoUpload) {
			return err
		}
	}
	return nil
}
