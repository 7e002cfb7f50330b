package s3_test

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/etl/etl/internal/amazon/amazontest"
)

// fake is an S3 in memory, with path-style buckets. Like Amazon's, it puts keys
// in its XML even if XML forbids their characters. Like some other hosts, it
// stores a request's body as it comes, trailers and all. The integration tests
// run the same checks against MinIO.
type fake struct {
	mu      sync.Mutex
	buckets map[string]*fakeBucket
}

type fakeBucket struct {
	objects map[string]fakeObject
	uploads map[string]*fakeUpload // by id
}

type fakeObject struct {
	data     []byte
	token    string
	modified time.Time
}

type fakeUpload struct {
	key, token string
	parts      map[int][]byte
}

const tokenHeader = "X-Amz-Meta-Etl-Staged"

func newFake() http.Handler { return &fake{buckets: map[string]*fakeBucket{}} }

func newFakeWith(bucket string) http.Handler {
	return &fake{buckets: map[string]*fakeBucket{bucket: newFakeBucket()}}
}

func newFakeBucket() *fakeBucket {
	return &fakeBucket{map[string]fakeObject{}, map[string]*fakeUpload{}}
}

// exchange is one request, with its body read, and its reply.
type exchange struct {
	w     http.ResponseWriter
	r     *http.Request
	key   string
	query url.Values
	body  []byte
}

func (x *exchange) fail(status int, code string) {
	amazontest.Fail(x.w, x.r, status, code, html.EscapeString(x.key))
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	body, err := io.ReadAll(r.Body)
	x := &exchange{w, r, key, r.URL.Query(), body}
	sum := md5.Sum(body)
	wanted := r.Header.Get("Content-MD5")

	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil:
		x.fail(http.StatusBadRequest, "IncompleteBody")
	case wanted != "" && wanted != base64.StdEncoding.EncodeToString(sum[:]):
		x.fail(http.StatusBadRequest, "BadDigest")
	case r.Method == http.MethodPut && key == "":
		f.buckets[name] = newFakeBucket()
	case f.buckets[name] == nil:
		amazontest.Fail(w, r, http.StatusNotFound, "NoSuchBucket", name)
	case x.query.Has("uploads") || x.query.Has("uploadId"):
		f.buckets[name].serveUpload(x)
	case key == "":
		f.buckets[name].list(x)
	default:
		f.buckets[name].serveObject(x)
	}
}

func (b *fakeBucket) serveObject(x *exchange) {
	object, exists := b.objects[x.key]
	source := x.r.Header.Get("X-Amz-Copy-Source")
	switch {
	case x.r.Method == http.MethodDelete:
		delete(b.objects, x.key)
		x.w.WriteHeader(http.StatusNoContent)
	case source != "":
		b.copy(x, source)
	case x.r.Method == http.MethodPut && exists && x.r.Header.Get("If-None-Match") == "*":
		x.fail(http.StatusPreconditionFailed, "PreconditionFailed")
	case x.r.Method == http.MethodPut:
		b.objects[x.key] = fakeObject{x.body, x.r.Header.Get(tokenHeader), time.Now()}
	case !exists:
		x.fail(http.StatusNotFound, "NoSuchKey")
	default:
		x.w.Header().Set(tokenHeader, object.token)
		http.ServeContent(x.w, x.r, "", time.Time{}, bytes.NewReader(object.data))
	}
}

func (b *fakeBucket) copy(x *exchange, source string) {
	_, escaped, _ := strings.Cut(source, "/")
	key, _ := url.QueryUnescape(escaped)
	object, exists := b.objects[key]
	if !exists {
		x.key = key
		x.fail(http.StatusNotFound, "NoSuchKey")
		return
	}
	object.modified = time.Now()
	b.objects[x.key] = object
	fmt.Fprint(x.w, "<CopyObjectResult></CopyObjectResult>")
}

func (b *fakeBucket) list(x *exchange) {
	after, _ := base64.URLEncoding.DecodeString(x.query.Get("continuation-token"))
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(b.objects)), func(key string) bool {
		return !strings.HasPrefix(key, x.query.Get("prefix")) || key <= string(after)
	})
	fmt.Fprint(x.w, "<ListBucketResult>")
	limit, _ := strconv.Atoi(cmp.Or(x.query.Get("max-keys"), "1000"))
	if len(keys) > limit {
		keys = keys[:limit]
		token := base64.URLEncoding.EncodeToString([]byte(keys[limit-1]))
		fmt.Fprintf(x.w, "<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", token)
	}
	encode := html.EscapeString
	if x.query.Get("encoding-type") == "url" {
		encode = url.QueryEscape
		fmt.Fprint(x.w, "<EncodingType>url</EncodingType>")
	}
	for _, key := range keys {
		object := b.objects[key]
		fmt.Fprintf(x.w, "<Contents><Key>%s</Key><Size>%d</Size><LastModified>%s</LastModified></Contents>",
			encode(key), len(object.data), object.modified.UTC().Format(time.RFC3339Nano))
	}
	fmt.Fprint(x.w, "</ListBucketResult>")
}

func (b *fakeBucket) serveUpload(x *exchange) {
	id := x.query.Get("uploadId")
	upload := b.uploads[id]
	switch {
	case id == "" && x.r.Method == http.MethodPost:
		id = rand.Text()
		b.uploads[id] = &fakeUpload{x.key, x.r.Header.Get(tokenHeader), map[int][]byte{}}
		fmt.Fprintf(x.w, "<InitiateMultipartUploadResult><UploadId>%s</UploadId></InitiateMultipartUploadResult>", id)
	case id == "":
		fmt.Fprint(x.w, "<ListMultipartUploadsResult>")
		for id, upload := range b.uploads {
			if strings.HasPrefix(upload.key, x.query.Get("prefix")) {
				fmt.Fprintf(x.w, "<Upload><Key>%s</Key><UploadId>%s</UploadId></Upload>", html.EscapeString(upload.key), id)
			}
		}
		fmt.Fprint(x.w, "</ListMultipartUploadsResult>")
	case upload == nil:
		x.fail(http.StatusNotFound, "NoSuchUpload")
	case x.r.Method == http.MethodPut:
		number, _ := strconv.Atoi(x.query.Get("partNumber"))
		upload.parts[number] = x.body
		x.w.Header().Set("ETag", strconv.Itoa(number))
	case x.r.Method == http.MethodDelete:
		delete(b.uploads, id)
		x.w.WriteHeader(http.StatusNoContent)
	default:
		b.complete(x, id)
	}
}

func (b *fakeBucket) complete(x *exchange, id string) {
	var request struct {
		Numbers []int `xml:"Part>PartNumber"`
	}
	if xml.Unmarshal(x.body, &request) != nil || !slices.IsSorted(request.Numbers) {
		x.fail(http.StatusBadRequest, "InvalidPartOrder")
		return
	}
	upload := b.uploads[id]
	var data []byte
	for _, number := range request.Numbers {
		data = append(data, upload.parts[number]...)
	}
	b.objects[upload.key] = fakeObject{data, upload.token, time.Now()}
	delete(b.uploads, id)
	fmt.Fprint(x.w, "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
}
