package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/s3"
)

// throughProxy points cfg at a proxy that can go silent.
func throughProxy(t *testing.T, cfg *s3.Config) *testenv.Proxy {
	proxy := testenv.NewProxy(t, strings.TrimPrefix(cfg.Endpoint, "http://"))
	cfg.Endpoint = "http://" + proxy.Addr
	return proxy
}

func TestEveryCallEndsOnASilentHost(t *testing.T) {
	b := newBucket(t, newFake())
	cfg := b.config(nil)
	throughProxy(t, &cfg).SilenceNew(true)
	own := s3.Config{Bucket: b.name, Client: awss3.New(b.client.Options(), func(o *awss3.Options) { o.BaseEndpoint = &cfg.Endpoint })}
	files := stage(t, b.destination(), owner, "T/1.parquet", "one")
	ctx := t.Context()

	var calls sync.WaitGroup
	for _, cfg := range []s3.Config{cfg, own} {
		for name, call := range map[string]func(*s3.Destination) error{
			"Ping":    func(d *s3.Destination) error { return d.Ping(ctx) },
			"Publish": func(d *s3.Destination) error { return d.Publish(ctx, files, nil) },
			"Remove":  func(d *s3.Destination) error { return d.Publish(ctx, nil, []string{"f"}) },
			"Discard": func(d *s3.Destination) error { return d.Discard(ctx, owner) },
			"Create":  func(d *s3.Destination) error { return d.Create(ctx, owner, "f", []byte("x")) },
			"Stage": func(d *s3.Destination) error {
				_, err := d.Stage(ctx, owner, "f", []byte("x"))
				return err
			},
			"Read": func(d *s3.Destination) error {
				_, err := d.Read(ctx, "f")
				return err
			},
			"List": func(d *s3.Destination) error {
				for _, err := range d.List(ctx, "T") {
					return err
				}
				return nil
			},
		} {
			calls.Go(func() {
				d := s3.New(cfg)
				d.SetSilence(50 * time.Millisecond)
				if err := call(d); !errors.Is(err, etl.ErrUnreachable) || etl.IsPermanent(err) {
					t.Errorf("%s gave %v", name, err)
				}
			})
		}
	}
	calls.Wait()
}

func TestAPoolOfSilentConnectionsIsReplaced(t *testing.T) {
	const connections = 8
	var arrived sync.WaitGroup
	arrived.Add(connections)
	var requests atomic.Int64
	cfg := newBucket(t, newFake()).config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) <= connections { // These overlap, so each has a connection of its own.
				arrived.Done()
				arrived.Wait()
			}
			next.ServeHTTP(w, r)
		})
	})
	proxy := throughProxy(t, &cfg)
	d := s3.New(cfg)
	d.SetSilence(time.Second)
	must(t, d.Publish(t.Context(), nil, strings.Fields("a b c d e f g h")))

	proxy.SilenceOpen()
	must(t, d.Publish(t.Context(), stage(t, d, owner, "f", "abc"), nil))
	expect(t, d, "f", "abc")
}

func TestABodyThatStopsHalfWayIsTriedAgain(t *testing.T) {
	var proxy *testenv.Proxy
	var upload, download sync.Once
	cfg := newBucket(t, newFake()).config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.ContentLength > 1<<20:
				upload.Do(func() {
					_, _ = io.CopyN(io.Discard, r.Body, 1000)
					proxy.SilenceOpen()
					panic(http.ErrAbortHandler)
				})
			case strings.HasSuffix(r.URL.Path, "/f") && r.Method == http.MethodGet:
				download.Do(func() {
					w.Header().Set("Content-Length", fmt.Sprint(len(large())))
					_, _ = io.WriteString(w, large()[:1<<20])
					_ = http.NewResponseController(w).Flush()
					<-r.Context().Done()
					panic(http.ErrAbortHandler)
				})
			}
			next.ServeHTTP(w, r)
		})
	})
	proxy = throughProxy(t, &cfg)
	d := s3.New(cfg)
	d.SetSilence(time.Second)
	must(t, d.Publish(t.Context(), stage(t, d, owner, "f", large()), nil))
	expect(t, d, "f", large())
}

func TestASlowBodyThatKeepsMovingIsNotCutOff(t *testing.T) {
	const silence = 500 * time.Millisecond
	content := strings.Repeat("x", 200)
	b := newBucket(t, newFake())
	must(t, b.destination().Create(t.Context(), owner, "f", []byte(content)))
	d := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reply := httptest.NewRecorder()
			next.ServeHTTP(reply, r)
			// The whole body takes longer than the first try's limit, and than the second's.
			for _, c := range bytes.Split(reply.Body.Bytes(), nil) {
				time.Sleep(silence / 80)
				_, _ = w.Write(c)
				_ = http.NewResponseController(w).Flush()
			}
		})
	}))
	d.SetSilence(silence)
	var heartbeats atomic.Int64
	got, err := d.Read(hook.With(t.Context(), hook.Run{OnHeartbeat: func() { heartbeats.Add(1) }}), "f")
	if err != nil || string(got) != content || heartbeats.Load() < 3 {
		t.Errorf("read %d bytes with %d heartbeats: %v", len(got), heartbeats.Load(), err)
	}
}

func TestAWrongClockIsCorrected(t *testing.T) {
	d := s3.New(newBucket(t, newFake()).config(func(next http.Handler) http.Handler {
		return amazontest.SkewClock(time.Hour, "RequestTimeTooSkewed", "too large", next)
	}))
	must(t, d.Ping(t.Context()))
}
