// Package amazontest puts faults and latency in front of the servers that tests
// start, and kills the tasks that use them.
package amazontest

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Serve runs a handler on a loopback port until the test ends, and returns its URL.
func Serve(t testing.TB, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// Proxy returns a handler that passes requests on to a server, signatures intact.
func Proxy(t testing.TB, endpoint string) http.Handler {
	target, err := url.Parse(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	return proxy
}

// Delay adds latency to every request.
func Delay(d time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(d)
		next.ServeHTTP(w, r)
	})
}

// Fail answers with an error in the protocol of the request, which is that of SQS or of S3.
func Fail(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	if r.Header.Get("X-Amz-Target") != "" {
		fmt.Fprintf(w, `{"__type":"com.amazonaws.sqs#%s","message":%q}`, code, message)
	} else {
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
	}
}

// LoseReply has next serve the request, and drops the connection half way through the answer.
func LoseReply(w http.ResponseWriter, r *http.Request, next http.Handler) {
	reply := httptest.NewRecorder()
	next.ServeHTTP(reply, r)
	if body := reply.Body.Bytes(); len(body) > 1000 {
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		w.WriteHeader(reply.Code)
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
	}
	panic(http.ErrAbortHandler)
}

// Flaky is a handler that fails, throttles or loses the reply of one request in five.
type Flaky struct {
	// Faults counts the requests that it has spoilt.
	Faults atomic.Int64
	next   http.Handler
	mu     sync.Mutex
	random *rand.Rand
}

// NewFlaky returns a Flaky in front of next.
func NewFlaky(seed uint64, next http.Handler) *Flaky {
	return &Flaky{next: next, random: rand.New(rand.NewPCG(seed, 0))}
}

func (f *Flaky) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	roll := f.random.IntN(15)
	f.mu.Unlock()
	if roll > 2 {
		f.next.ServeHTTP(w, r)
		return
	}
	f.Faults.Add(1)
	switch {
	case roll == 0:
		LoseReply(w, r, f.next)
	case roll == 1:
		Fail(w, r, http.StatusInternalServerError, "InternalError", "injected")
	case r.Header.Get("X-Amz-Target") != "":
		Fail(w, r, http.StatusBadRequest, "RequestThrottled", "injected")
	default:
		Fail(w, r, http.StatusServiceUnavailable, "SlowDown", "injected")
	}
}

// OneAtATime serves requests in turn, each to its end even if its client has gone.
func OneAtATime(next http.Handler) http.Handler {
	var turn sync.Mutex
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn.Lock()
		defer turn.Unlock()
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// SkewClock acts as a service whose clock is ahead of this machine's. It refuses
// a request whose signature is more than five minutes off by that clock.
func SkewClock(ahead time.Duration, code, message string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		now := time.Now().Add(ahead).UTC()
		w.Header().Set("Date", now.Format(http.TimeFormat))
		signed, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
		if err != nil || now.Sub(signed).Abs() > 5*time.Minute {
			Fail(w, r, http.StatusForbidden, code, message)
			return
		}
		next.ServeHTTP(w, r)
	})
}
