package s3_test

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
)

// prefix has the characters that a copy's source or a signature could get wrong.
const prefix = "lake/a b+c%41é"

// bucket is a new bucket on a server, and a plain client to look into it.
type bucket struct {
	t      testing.TB
	name   string
	server http.Handler
	client *awss3.Client
}

func newBucket(t testing.TB, server http.Handler) *bucket {
	t.Helper()
	endpoint := amazontest.Serve(t, server)
	testenv.IsolateAWS(t, endpoint)
	return attach(t, server, endpoint)
}

// attach is newBucket for parallel tests, whose parent has isolated them.
func attach(t testing.TB, server http.Handler, endpoint string) *bucket {
	t.Helper()
	b := &bucket{t: t, name: strings.ToLower(rand.Text()), server: server, client: awss3.New(awss3.Options{
		Region: "us-east-1", BaseEndpoint: &endpoint, UsePathStyle: true, Credentials: s3.StaticKeys(testenv.AWSKey, testenv.AWSSecret, ""),
	})}
	_, err := b.client.CreateBucket(t.Context(), &awss3.CreateBucketInput{Bucket: &b.name})
	must(t, err)
	return b
}

// config reaches the bucket through front, which may be nil.
func (b *bucket) config(front func(http.Handler) http.Handler) s3.Config {
	handler := b.server
	if front != nil {
		handler = front(handler)
	}
	return s3.Config{Bucket: b.name, Prefix: prefix, Endpoint: amazontest.Serve(b.t, handler), PathStyle: true, PartSize: 5 << 20}
}

func (b *bucket) destination() *s3.Destination { return s3.New(b.config(nil)) }

// keys lists the bucket without the destination's help, and leaves out the prefix.
func (b *bucket) keys() (keys []string) {
	b.t.Helper()
	pages := awss3.NewListObjectsV2Paginator(b.client, &awss3.ListObjectsV2Input{Bucket: &b.name, EncodingType: "url"})
	for pages.HasMorePages() {
		page, err := pages.NextPage(b.t.Context())
		must(b.t, err)
		for _, object := range page.Contents {
			key, err := url.QueryUnescape(aws.ToString(object.Key))
			must(b.t, err)
			keys = append(keys, strings.TrimPrefix(key, prefix+"/"))
		}
	}
	return keys
}

func (b *bucket) uploads() int {
	b.t.Helper()
	out, err := b.client.ListMultipartUploads(b.t.Context(), &awss3.ListMultipartUploadsInput{Bucket: &b.name})
	must(b.t, err)
	return len(out.Uploads)
}

// checkTidy fails if anything is staged or half uploaded.
func (b *bucket) checkTidy() {
	b.t.Helper()
	staged := slices.DeleteFunc(b.keys(), func(key string) bool {
		return !strings.Contains(key, "_etl/staged/") && !strings.Contains(key, "_etl/unlisted/")
	})
	if uploads := b.uploads(); len(staged) > 0 || uploads > 0 {
		b.t.Errorf("left behind: %d uploads and %q", uploads, staged)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var owner = parquet.Owner{ID: "abc", Epoch: 16}

func stage(t testing.TB, d parquet.Destination, by parquet.Owner, path, content string) []parquet.Staged {
	t.Helper()
	staged, err := d.Stage(t.Context(), by, path, []byte(content))
	must(t, err)
	return []parquet.Staged{staged}
}

func upload(path, content string) parquet.Upload {
	return parquet.Upload(lake.BytesUpload(path, []byte(content)))
}

// expect checks a file's content, with "" for no such file.
func expect(t testing.TB, d parquet.Destination, path, want string) {
	t.Helper()
	got, err := d.Read(t.Context(), path)
	if string(got) != want || errors.Is(err, fs.ErrNotExist) != (want == "") {
		t.Fatalf("%s has %d bytes %.40q (%v), want %d bytes %.40q", path, len(got), got, err, len(want), want)
	}
}

// large needs two parts.
func large() string { return strings.Repeat("0123456789a", 500_000) }
