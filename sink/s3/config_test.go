package s3_test

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
)

func TestValidate(t *testing.T) {
	for _, c := range []struct {
		field string
		cfg   s3.Config
	}{
		{"Bucket", s3.Config{}},
		{"Bucket", s3.Config{Bucket: "s3://key:hunter2@b"}},
		{"Prefix", s3.Config{Bucket: "b", Prefix: "a/../b"}},
		{"Prefix", s3.Config{Bucket: "b", Prefix: strings.Repeat("x", 600)}},
		{"Prefix", s3.Config{Bucket: "b", Prefix: "a\uffff"}},
		{"Endpoint", s3.Config{Bucket: "b", Endpoint: "127.0.0.1:9000"}},
		{"Endpoint", s3.Config{Bucket: "b", Endpoint: "http://key:hunter2@127.0.0.1"}},
		{"PartSize", s3.Config{Bucket: "b", PartSize: 1 << 20}},
		{"StorageClass", s3.Config{Bucket: "b", StorageClass: "GLACIER"}},
		{"StorageClass", s3.Config{Bucket: "b", StorageClass: "standard"}},
		{"Encryption", s3.Config{Bucket: "b", Encryption: "kms"}},
		{"KMSKeyID", s3.Config{Bucket: "b", Encryption: "AES256", KMSKeyID: "k"}},
		{"Client", s3.Config{Bucket: "b", Client: new(awss3.Client), Region: "eu-west-1"}},
	} {
		if err := s3.New(c.cfg).Validate(); err == nil || !strings.Contains(err.Error(), "Config."+c.field) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", c.field, err)
		}
	}
}

// With the SDK's default checksum, the fake stores the framing of an upload over TLS as its content.
func TestTLS(t *testing.T) {
	b := newBucket(t, newFake())
	server := httptest.NewTLSServer(b.server)
	defer server.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	testenv.IsolateAWS(t, server.URL)
	t.Setenv("AWS_CA_BUNDLE", bundle)

	own := awss3.New(b.client.Options(), func(o *awss3.Options) {
		o.BaseEndpoint, o.HTTPClient, o.RequestChecksumCalculation = &server.URL, server.Client(), aws.RequestChecksumCalculationWhenSupported
	})
	for name, client := range map[string]*awss3.Client{"chain": nil, "own": own} {
		d := s3.New(s3.Config{Bucket: b.name, Prefix: name, PathStyle: true, Client: client, PartSize: 5 << 20})
		must(t, d.Publish(t.Context(), append(stage(t, d, owner, "small", "abc"), stage(t, d, owner, "large", large())...), nil))
		must(t, d.Create(t.Context(), owner, "created", []byte("def")))
		expect(t, d, "small", "abc")
		expect(t, d, "large", large())
		expect(t, d, "created", "def")
	}
}

func TestUploadDamagedOnTheWayIsSentAgain(t *testing.T) {
	var once sync.Once
	d := s3.New(newBucket(t, newFake()).config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			once.Do(func() { r.Body = io.NopCloser(strings.NewReader("bad")) })
			next.ServeHTTP(w, r)
		})
	}))
	must(t, d.Publish(t.Context(), stage(t, d, owner, "f", "abc"), nil))
	expect(t, d, "f", "abc")
}

func TestStorageClassAndEncryption(t *testing.T) {
	var writes sync.Map
	cfg := newBucket(t, newFake()).config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if q := r.URL.Query(); r.Method == http.MethodPut && !q.Has("partNumber") || r.Method == http.MethodPost && q.Has("uploads") {
				writes.Store(r.URL.Path, r.Header.Clone())
			}
			next.ServeHTTP(w, r)
		})
	})
	cfg.StorageClass, cfg.KMSKeyID, cfg.BucketKey = "STANDARD_IA", "alias/lake", true
	d := s3.New(cfg)
	must(t, d.Publish(t.Context(), append(stage(t, d, owner, "T/1.parquet", "a"), stage(t, d, owner, "T/2.parquet", large())...), nil))
	must(t, d.Create(t.Context(), owner, "T/_delta_log/0.json", []byte("{}")))
	n := 0
	for path, header := range writes.Range {
		h, sse := header.(http.Header), "X-Amz-Server-Side-Encryption"
		if h.Get(sse) != "aws:kms" || h.Get(sse+"-Aws-Kms-Key-Id") != "alias/lake" || h.Get(sse+"-Bucket-Key-Enabled") != "true" ||
			(h.Get("X-Amz-Storage-Class") == "STANDARD_IA") != strings.HasSuffix(path.(string), ".parquet") {
			t.Errorf("%s was written with %v", path, h)
		}
		n++
	}
	if n != 7 {
		t.Errorf("saw %d objects written, want two staged, a marker, two copies, a probe and the log", n)
	}
}

func TestPingTellsCausesApartAndHidesSecrets(t *testing.T) {
	b := newBucket(t, newFake())
	refuse := func(method, code string) s3.Config {
		return b.config(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != method {
					next.ServeHTTP(w, r)
				} else if code == "AccessDenied" {
					amazontest.Fail(w, r, http.StatusForbidden, code, "no")
				} else {
					amazontest.Fail(w, r, http.StatusForbidden, code, r.Header.Get("X-Amz-Security-Token"))
				}
			})
		})
	}
	closed := b.config(nil)
	closed.Endpoint = fmt.Sprint("http://127.0.0.1:", testenv.FreePort(t))
	var shown bytes.Buffer
	for _, c := range []struct {
		cfg  s3.Config
		want error
	}{
		{refuse(http.MethodGet, "SignatureDoesNotMatch"), etl.ErrDenied},
		{refuse(http.MethodPut, "AccessDenied"), etl.ErrDenied},
		{closed, etl.ErrUnreachable},
	} {
		c.cfg.Credentials = s3.StaticKeys("key", "hunter2", "hunter2-token")
		d := s3.New(c.cfg)
		err := d.Ping(t.Context())
		checkCause(t, err, c.want)
		for _, v := range []any{c.cfg, &c.cfg, d, err} {
			fmt.Fprintf(&shown, "%[1]v %+[1]v %#[1]v %[1]s", v)
			slog.New(slog.NewJSONHandler(&shown, nil)).Info("config", "value", v)
		}
	}
	if strings.Contains(shown.String(), "hunter2") {
		t.Error(&shown)
	}
}

func TestPingNeedsEveryRightThatACommitNeeds(t *testing.T) {
	isCopy := func(r *http.Request) bool { return r.Header.Get("X-Amz-Copy-Source") != "" }
	isListing := func(r *http.Request) bool { return r.URL.Query().Has("list-type") }
	for step, denied := range map[string]func(*http.Request) bool{
		"listing":  isListing,
		"writing":  func(r *http.Request) bool { return r.Method == http.MethodPut && !isCopy(r) },
		"reading":  func(r *http.Request) bool { return r.Method == http.MethodGet && !isListing(r) },
		"copying":  isCopy,
		"deleting": func(r *http.Request) bool { return r.Method == http.MethodDelete },
	} {
		b := newBucket(t, newFake())
		err := s3.New(b.config(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if denied(r) {
					amazontest.Fail(w, r, http.StatusForbidden, "AccessDenied", "not authorized to perform: kms:Decrypt")
				} else {
					next.ServeHTTP(w, r)
				}
			})
		})).Ping(t.Context())
		checkCause(t, err, etl.ErrDenied)
		if !strings.Contains(err.Error(), step) || !strings.Contains(err.Error(), "kms:GenerateDataKey and kms:Decrypt") {
			t.Errorf("%s: got %v", step, err)
		}
		if step != "deleting" {
			b.checkTidy()
		}
	}
}

func TestAHostThatIgnoresConditionalWritesIsRefused(t *testing.T) {
	b := newBucket(t, newFake())
	must(t, b.destination().Create(t.Context(), owner, "log/0.json", []byte("first")))
	d := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("If-None-Match")
			next.ServeHTTP(w, r)
		})
	}))
	for _, err := range []error{d.Ping(t.Context()), d.Create(t.Context(), owner, "log/0.json", []byte("second"))} {
		if !etl.IsPermanent(err) || !strings.Contains(err.Error(), "If-None-Match") {
			t.Errorf("got %v", err)
		}
	}
	expect(t, d, "log/0.json", "first")
	must(t, d.Discard(t.Context(), parquet.Owner{ID: owner.ID, Epoch: owner.Epoch + 1}))
	b.checkTidy()
}
