package sqs_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/sqs"
)

// throughProxy gives the rig a sink that reaches handler through a proxy that can go silent.
func (r *rig) throughProxy(handler http.Handler, silence time.Duration) *testenv.Proxy {
	proxy := testenv.NewProxy(r.t, strings.TrimPrefix(amazontest.Serve(r.t, handler), "http://"))
	sink := sqs.New(sqs.Config{Endpoint: "http://" + proxy.Addr})
	sink.SetSilence(silence)
	r.cfg.Sink = sink
	return proxy
}

func TestCallsEndOnASilentHost(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil)
	r.throughProxy(r.fake, 50*time.Millisecond).SilenceNew(true)
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	r.cfg.Retry.Attempts = 1
	_, _, runErr := run(t, r.cfg)
	for _, err := range []error{runErr, newTask(t, r.cfg).Ping(t.Context())} {
		if !errors.Is(err, etl.ErrUnreachable) || etl.IsPermanent(err) {
			t.Errorf("got %v", err)
		}
	}
}

func TestASendThatGoesSilentIsRepeated(t *testing.T) {
	for _, halfAReply := range []bool{false, true} {
		r := newRig(t, sqs.Config{}, nil)
		var proxy *testenv.Proxy
		var once sync.Once
		front := onSend(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			once.Do(func() {
				next.ServeHTTP(httptest.NewRecorder(), req)
				if halfAReply {
					_, _ = io.WriteString(w, `{"Successful":[`)
					_ = http.NewResponseController(w).Flush()
					<-req.Context().Done()
				} else {
					proxy.SilenceOpen()
				}
				panic(http.ErrAbortHandler)
			})
			next.ServeHTTP(w, req)
		})
		proxy = r.throughProxy(front(r.fake), time.Second)
		r.source.Put("Jobs", "1", sends(to("q.fifo", "", `"N":1`), to("q.fifo", "", `"N":2`)))
		if stats := r.mustRun(); stats.Retries != 0 || len(r.batches) < 3 {
			t.Errorf("%d retries of the task, and the batches %v", stats.Retries, r.batches)
		}
		r.expect("q.fifo", "1 etl.put", "1 etl.put")
	}
}

func TestAWrongClockIsCorrected(t *testing.T) {
	for _, c := range []struct {
		ahead         time.Duration
		code, message string
	}{
		{time.Hour, "SignatureDoesNotMatch", "Signature expired: it is now earlier than the limit"},
		{-time.Hour, "InvalidSignatureException", "Signature not yet current"},
		{time.Hour, "InvalidSignatureException", "in other words"},
	} {
		r := newRig(t, sqs.Config{}, func(next http.Handler) http.Handler { return amazontest.SkewClock(c.ahead, c.code, c.message, next) })
		r.source.Put("Jobs", "1", sends(to("Q", "", "")))
		if err := newTask(t, r.cfg).Ping(t.Context()); err != nil {
			t.Error(err)
		}
		if stats := r.mustRun(); stats.Retries != 0 || len(r.messages("Q")) != 1 {
			t.Errorf("%q: %d messages after %d retries of the task", c.message, len(r.messages("Q")), stats.Retries)
		}
	}
}

func TestAWrongClockThatCannotBeCorrectedIsNamed(t *testing.T) {
	r := newRig(t, sqs.Config{}, func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.Header()["Date"] = nil
			amazontest.Fail(w, req, http.StatusForbidden, "SignatureDoesNotMatch", "Signature expired: hunter2")
		})
	})
	err := newTask(t, r.cfg).Ping(t.Context())
	if text := fmt.Sprint(err); etl.IsPermanent(err) || !strings.Contains(text, "clock") || strings.Contains(text, "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestAQueuesURLSaysWhereItIsCalled(t *testing.T) {
	const ireland = "sqs.eu-west-1.amazonaws.com eu-west-1"
	for _, c := range []struct{ host, endpoint, called, refusal string }{
		{host: "sqs.eu-west-1.amazonaws.com", called: ireland},
		{host: "eu-west-1.queue.amazonaws.com", called: ireland},
		{host: "sqs.eu-west-1.api.aws", called: ireland},
		{host: "vpce-1a-2b.sqs.eu-west-1.vpce.amazonaws.com", called: ireland},
		{host: "queue.amazonaws.com", called: "sqs.us-east-1.amazonaws.com us-east-1"},
		{host: "sqs.us-gov-west-1.amazonaws.com", called: "sqs.us-gov-west-1.amazonaws.com us-gov-west-1"},
		{host: "sqs.cn-north-1.amazonaws.com.cn", called: "sqs.cn-north-1.amazonaws.com.cn cn-north-1"},
		{host: "sqs.eu-west-1.amazonaws.com", endpoint: "http://127.0.0.1:1", called: "127.0.0.1:1 eu-west-1"},
		{host: "sqs.eu-west-1.amazonaws.com", endpoint: "https://sqs.us-west-2.amazonaws.com", refusal: "serves only us-west-2"},
		{host: "127.0.0.1:1", refusal: "set Config.Endpoint"},
	} {
		r := newRig(t, sqs.Config{}, nil)
		r.create("theirs", 1024)
		// This client dials nothing. It notes each request's host and signing region, and hands it to the fake.
		var called []string
		options := awssqs.Options{Region: "us-west-2", Credentials: sqs.StaticKeys(testenv.AWSKey, testenv.AWSSecret, "")}
		options.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
			called = append(called, req.URL.Host+" "+strings.Split(req.Header.Get("Authorization"), "/")[2])
			reply := httptest.NewRecorder()
			r.ServeHTTP(reply, req)
			return reply.Result(), nil
		})
		if c.endpoint != "" {
			options.BaseEndpoint = &c.endpoint
		}
		r.cfg.Sink = sqs.New(sqs.Config{Client: awssqs.New(options), Queues: []sqs.Queue{{Name: "Q", URL: "https://" + c.host + "/111111111111/theirs"}}})
		r.source.Put("Jobs", "1", sends(to("Q", "", "")))
		pingErr := newTask(t, r.cfg).Ping(t.Context())
		_, _, runErr := run(t, r.cfg)

		for _, err := range []error{pingErr, runErr} {
			if c.refusal == "" && err != nil || c.refusal != "" && (!etl.IsPermanent(err) || !strings.Contains(err.Error(), c.refusal)) {
				t.Errorf("%+v: got %v", c, err)
			}
		}
		if got := strings.Join(slices.Compact(called), ", "); got != c.called {
			t.Errorf("%+v: called %q", c, got)
		}
	}
}
