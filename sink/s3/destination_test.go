package s3_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/parquet/destinationtest"
	"github.com/etl/etl/sink/s3"
)

func TestDestination(t *testing.T) { testDestination(t, newFake()) }

// testDestination checks the contract of parquet.Destination on a server.
func testDestination(t *testing.T, server http.Handler) {
	t.Run("Suite", func(t *testing.T) { runDestinationSuite(t, server) })
	for name, test := range map[string]func(*testing.T, *bucket){
		"Publish": testPublish, "Repeat": testRepeat, "Vanished": testVanished, "Discard": testDiscard,
		"Create": testCreate, "List": testList, "LostReplies": testLostReplies, "Ping": testPing, "Requests": testRequests, "KeysThatXMLForbids": testKeysThatXMLForbids,
	} {
		t.Run(name, func(t *testing.T) { test(t, newBucket(t, server)) })
	}
}

func runDestinationSuite(t *testing.T, server http.Handler) {
	destinationtest.Run(t, func(t *testing.T) func() parquet.Destination {
		cfg := newBucket(t, server).config(nil)
		return func() parquet.Destination { return s3.New(cfg) }
	})
}

func testPublish(t *testing.T, b *bucket) {
	d, path := b.destination(), "T/k=a%2Fb +&?#é/1.parquet"
	must(t, d.Create(t.Context(), owner, "T/old.parquet", []byte("old")))
	files := append(stage(t, d, owner, path, "small"), stage(t, d, owner, "T/2.parquet", large())...)
	for _, key := range b.keys() {
		if key != "T/old.parquet" && (!strings.HasPrefix(key, "_etl/staged/") || strings.HasSuffix(key, ".parquet")) {
			t.Errorf("readers see %s too early", key)
		}
	}
	must(t, b.destination().Publish(t.Context(), files, []string{"T/old.parquet", "T/never.parquet"}))
	expect(t, d, path, "small")
	expect(t, d, "T/2.parquet", large())
	if got := b.keys(); !slices.Equal(got, []string{"T/2.parquet", path}) {
		t.Errorf("the bucket has %q", got)
	}
	b.checkTidy()
}

func testRepeat(t *testing.T, b *bucket) {
	d := b.destination()
	first := stage(t, d, owner, "T/1.parquet", "one")
	must(t, d.Publish(t.Context(), first, nil))
	must(t, d.Publish(t.Context(), first, nil))
	second := stage(t, d, owner, "T/1.parquet", "two")
	expect(t, d, "T/1.parquet", "one")
	must(t, d.Publish(t.Context(), second, nil))
	must(t, d.Publish(t.Context(), first, nil))
	expect(t, d, "T/1.parquet", "two")
}

func testVanished(t *testing.T, b *bucket) {
	d := b.destination()
	must(t, d.Publish(t.Context(), stage(t, d, owner, "T/1.parquet", "one"), nil))
	must(t, d.Create(t.Context(), owner, "T/old.parquet", []byte("old")))
	for _, path := range []string{"T/1.parquet", "T/2.parquet"} {
		files := stage(t, d, owner, path, "two") // as long as what it replaces
		_, err := b.client.DeleteObject(t.Context(), &awss3.DeleteObjectInput{Bucket: &b.name, Key: new(prefix + "/_etl/staged/" + files[0].Token)})
		must(t, err)
		if err := d.Publish(t.Context(), files, []string{"T/old.parquet"}); !etl.IsPermanent(err) || !strings.Contains(err.Error(), "vanished") {
			t.Errorf("%s: got %v", path, err)
		}
	}
	expect(t, d, "T/old.parquet", "old")
}

func testDiscard(t *testing.T, b *bucket) {
	d, before := b.destination(), parquet.Owner{ID: owner.ID, Epoch: 9}
	stage(t, d, before, "T/1.parquet", "stale")
	broken := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("partNumber") == "2" {
				amazontest.Fail(w, r, http.StatusForbidden, "AccessDenied", "no")
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}))
	if _, err := broken.Stage(t.Context(), before, "T/2.parquet", []byte(large())); err == nil || b.uploads() != 1 {
		t.Fatalf("want an unfinished upload, got %d and %v", b.uploads(), err)
	}
	if err := broken.WriteAll(t.Context(), before, []parquet.Upload{upload("T/5.parquet", large())}); err == nil || b.uploads() != 2 {
		t.Fatalf("want another unfinished upload, got %d and %v", b.uploads(), err)
	}
	// Earlier releases left an empty marker, named after the upload's key.
	uploading := prefix + "/_etl/staged/abc/0000000000000009/old"
	_, err := b.client.CreateMultipartUpload(t.Context(), &awss3.CreateMultipartUploadInput{Bucket: &b.name, Key: &uploading})
	must(t, err)
	_, err = b.client.PutObject(t.Context(), &awss3.PutObjectInput{Bucket: &b.name, Key: new(uploading + ".upload")})
	must(t, err)
	kept := slices.Concat(
		stage(t, d, owner, "T/1.parquet", "same epoch"),
		stage(t, d, parquet.Owner{ID: owner.ID, Epoch: 17}, "T/3.parquet", "later"),
		stage(t, d, parquet.Owner{ID: owner.ID + "d", Epoch: 1}, "T/4.parquet", "another task"),
	)
	must(t, d.Discard(t.Context(), owner))
	must(t, d.Publish(t.Context(), kept, nil))
	expect(t, d, "T/1.parquet", "same epoch")
	b.checkTidy()
}

// testRequests counts what a commit's files cost.
func testRequests(t *testing.T, b *bucket) {
	var requests atomic.Int64
	d := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			next.ServeHTTP(w, r)
		})
	}))
	must(t, d.WriteAll(t.Context(), owner, []parquet.Upload{upload("T/1.parquet", "one"), upload("T/2.parquet", "two")}))
	_, err := d.ReadRange(t.Context(), "T/1.parquet", make([]byte, 2), 1)
	if must(t, err); requests.Load() != 3 {
		t.Errorf("two files and a range took %d requests", requests.Load())
	}
}

func testCreate(t *testing.T, b *bucket) {
	d := b.destination()
	expect(t, d, "log/0.json", "")
	var racers sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		racers.Go(func() { errs[i] = d.Create(t.Context(), owner, "log/0.json", fmt.Append(nil, i)) })
	}
	racers.Wait()
	winner := slices.Index(errs, nil)
	for i, err := range errs {
		if i != winner && !errors.Is(err, fs.ErrExist) {
			t.Errorf("racer %d: %v", i, err)
		}
	}
	expect(t, d, "log/0.json", fmt.Sprint(winner))
}

func testList(t *testing.T, b *bucket) {
	d := b.destination()
	for _, path := range []string{"T/a=%25 +/1", "T/2", "T2/1"} {
		must(t, d.Create(t.Context(), owner, path, []byte("abc")))
	}
	for folder, want := range map[string][]string{"T": {"T/2", "T/a=%25 +/1"}, "": {"T/2", "T/a=%25 +/1", "T2/1"}, "None": nil} {
		var got []string
		for f, err := range d.List(t.Context(), folder) {
			if must(t, err); f.Size != 3 || f.Modified.IsZero() {
				t.Errorf("got %+v", f)
			}
			got = append(got, f.Path)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%q has %q, want %q", folder, got, want)
		}
	}
}

func testKeysThatXMLForbids(t *testing.T, b *bucket) {
	d := b.destination()
	var want, got []string
	for _, odd := range []string{"\x01", "\r", "\ufffe", "\uffff"} {
		path := "T/k=a" + odd + "b/1.parquet"
		expect(t, d, path, "")
		files := stage(t, d, owner, path, "abc")
		must(t, d.Publish(t.Context(), files, nil))
		must(t, d.Publish(t.Context(), files, nil))
		expect(t, d, path, "abc")
		want = append(want, path)
	}
	for f, err := range d.List(t.Context(), "T") {
		must(t, err)
		got = append(got, f.Path)
	}
	if !slices.Equal(got, want) {
		t.Errorf("listed %+q, want %+q", got, want)
	}
}

func TestListOnAHostThatDoesNotEncodeKeys(t *testing.T) {
	b := newBucket(t, newFake())
	server := b.server
	b.server = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "encoding-type=url", "", 1)
		server.ServeHTTP(w, r)
	})
	testList(t, b)
}

// Every kind of request loses its first reply.
func testLostReplies(t *testing.T, b *bucket) {
	var seen sync.Map
	d := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, again := seen.LoadOrStore(r.Method+r.RequestURI, true); !again {
				amazontest.LoseReply(w, r, next)
			}
			next.ServeHTTP(w, r)
		})
	}))
	must(t, d.Publish(t.Context(), append(stage(t, d, owner, "T/1.parquet", large()), stage(t, d, owner, "T/2.parquet", "small")...), nil))
	expect(t, d, "T/1.parquet", large())
	expect(t, d, "T/2.parquet", "small")
	b.checkTidy()
}

func testPing(t *testing.T, b *bucket) {
	if must(t, b.destination().Ping(t.Context())); len(b.keys()) > 0 {
		t.Errorf("Ping left %q", b.keys())
	}
	cfg := b.config(nil)
	cfg.Bucket = "missing"
	checkCause(t, s3.New(cfg).Ping(t.Context()), etl.ErrNotFound)
	if _, err := s3.New(cfg).Read(t.Context(), "T/1"); errors.Is(err, fs.ErrNotExist) || !etl.IsPermanent(err) {
		t.Errorf("a missing bucket must not pass for a missing file: %v", err)
	}
}

func checkCause(t *testing.T, err, want error) {
	t.Helper()
	for _, kind := range []error{etl.ErrNotFound, etl.ErrDenied, etl.ErrUnreachable} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
}

func TestListFollowsPages(t *testing.T) {
	var pages atomic.Int64
	d := s3.New(newBucket(t, newFake()).config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				r.URL.RawQuery += "&max-keys=2"
				pages.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	}))
	for i := range 5 {
		must(t, d.Create(t.Context(), owner, fmt.Sprint("T/", i), []byte("x")))
	}
	files := 0
	for _, err := range d.List(t.Context(), "T") {
		must(t, err)
		files++
	}
	if files != 5 || pages.Load() != 3 {
		t.Errorf("%d files in %d pages", files, pages.Load())
	}
}

func TestBadPathsAreRefusedBeforeTheCommit(t *testing.T) {
	b := newBucket(t, newFake())
	d := b.destination()
	for _, path := range []string{"../x", "T//x", "/x", "T/\xff", strings.Repeat("x", d.MaxPath()+1)} {
		if _, err := d.Stage(t.Context(), owner, path, []byte("x")); !etl.IsPermanent(err) {
			t.Errorf("%.20q: got %v", path, err)
		}
	}
	b.checkTidy()
	must(t, d.Publish(t.Context(), stage(t, d, owner, strings.Repeat("x", d.MaxPath()), "x"), nil))
}
