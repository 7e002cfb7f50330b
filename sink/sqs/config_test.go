package sqs_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/sqs"
)

func TestValidate(t *testing.T) {
	for want, cfg := range map[string]sqs.Config{
		"Config.Concurrency":    {Concurrency: -1},
		"Config.Queues[0].Name": {Queues: []sqs.Queue{{}}},
		"Config.Queues[1].Name": {Queues: []sqs.Queue{{Name: "a"}, {Name: "a"}}},
		"Config.Queues[0].URL":  {Queues: []sqs.Queue{{Name: "a", URL: "a"}}},
		"Config.Endpoint":       {Endpoint: "http://user:hunter2@127.0.0.1"},
		"Config.Source":         {Source: "%zz"},
		"Config.Type":           {Type: " "},
		"Config.Extensions":     {Extensions: map[string]string{"id": "a"}},
		"Config.Client":         {Client: new(awssqs.Client), Region: "eu-west-1"},
	} {
		if err := sqs.New(cfg).Validate(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

func refusing(status int, code string) func(http.Handler) http.Handler {
	return func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// As SQS does for a bad signature, it quotes the request.
			message := "refused"
			if code == "SignatureDoesNotMatch" {
				message = fmt.Sprint(r.Header)
			}
			amazontest.Fail(w, r, status, code, message)
		})
	}
}

// hidingQueues answers as SQS does to credentials without any right.
func hidingQueues(http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.Header.Get("X-Amz-Target"), "GetQueueUrl") {
			amazontest.Fail(w, r, http.StatusBadRequest, "QueueDoesNotExist", "The specified queue does not exist or you do not have access to it.")
		} else {
			amazontest.Fail(w, r, http.StatusForbidden, "AccessDenied", "no")
		}
	})
}

func TestPing(t *testing.T) {
	queues := []sqs.Queue{{Name: "There"}, {Name: "Missing"}}
	denyingSends := onSend(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		amazontest.Fail(w, r, http.StatusForbidden, "AccessDenied", "no")
	})
	for name, c := range map[string]struct {
		cfg   sqs.Config
		front func(http.Handler) http.Handler
		want  error
	}{
		"no queues":                {cfg: sqs.Config{NoCreate: true}},
		"queue will be created":    {cfg: sqs.Config{Queues: queues}},
		"queue is missing":         {cfg: sqs.Config{Queues: queues, NoCreate: true}, want: etl.ErrNotFound},
		"unknown key":              {front: refusing(http.StatusForbidden, "InvalidClientTokenId"), want: etl.ErrDenied},
		"no right":                 {front: refusing(http.StatusBadRequest, "AccessDeniedException"), want: etl.ErrDenied},
		"no right to any queue":    {front: hidingQueues, want: etl.ErrDenied},
		"no right to these queues": {cfg: sqs.Config{Queues: queues}, front: hidingQueues, want: etl.ErrDenied},
		"no right to send":         {cfg: sqs.Config{Queues: queues}, front: denyingSends, want: etl.ErrDenied},
		"expired":                  {front: refusing(http.StatusForbidden, "ExpiredToken"), want: etl.ErrDenied},
		"empty keys":               {cfg: sqs.Config{Credentials: sqs.StaticKeys("", "", "")}, want: etl.ErrDenied},
		"nobody listens":           {cfg: sqs.Config{Endpoint: fmt.Sprint("http://127.0.0.1:", testenv.FreePort(t))}, want: etl.ErrUnreachable},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.cfg, c.front)
			r.create("There", 1024)
			err := newTask(t, r.cfg).Ping(t.Context())
			for _, kind := range []error{nil, etl.ErrNotFound, etl.ErrDenied, etl.ErrUnreachable} {
				if errors.Is(err, kind) != errors.Is(c.want, kind) {
					t.Fatalf("got %v, want %v", err, c.want)
				}
			}
			if len(r.queues) != 1 || len(r.batches) > 0 {
				t.Error("Ping created a queue, or sent something")
			}
		})
	}
}

func TestDeniedSendEndsTheRun(t *testing.T) {
	whole := newRig(t, sqs.Config{}, onSend(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		amazontest.Fail(w, req, http.StatusBadRequest, "KmsAccessDenied", "no")
	}))
	checkDenied(t, whole, "kms:GenerateDataKey and kms:Decrypt")

	entry := newRig(t, sqs.Config{}, nil)
	entry.failEntry = func(string) string { return "KMS.AccessDeniedException" }
	checkDenied(t, entry, "kms:GenerateDataKey and kms:Decrypt")

	checkDenied(t, newRig(t, sqs.Config{NoCreate: true}, hidingQueues), "do not have access")
	checkDenied(t, newRig(t, sqs.Config{}, hidingQueues), "CreateQueue")
}

func checkDenied(t *testing.T, r *rig, want string) {
	t.Helper()
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	_, _, err := run(t, r.cfg)
	if !errors.Is(err, etl.ErrDenied) || !etl.IsPermanent(err) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want a denial with %q", err, want)
	}
}

func TestSecretsStayHidden(t *testing.T) {
	cfg := sqs.Config{Credentials: sqs.StaticKeys("key", "hunter2", "hunter2-token")}
	r := newRig(t, cfg, refusing(http.StatusForbidden, "SignatureDoesNotMatch"))
	var shown bytes.Buffer
	r.cfg.Logger = slog.New(slog.NewJSONHandler(&shown, nil))
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	_, _, err := run(t, r.cfg)
	if !errors.Is(err, etl.ErrDenied) {
		t.Errorf("got %v", err)
	}
	for _, v := range []any{cfg, &cfg, r.cfg.Sink, err} {
		fmt.Fprintf(&shown, "%[1]v %+[1]v %#[1]v %[1]s", v)
		r.cfg.Logger.Info("config", "value", v)
	}
	if strings.Contains(shown.String(), "hunter2") {
		t.Error(&shown)
	}
}

func TestOutputOfACredentialProcessStaysHidden(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil)
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte("[default]\ncredential_process = echo hunter2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_CONFIG_FILE", path)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	err := newTask(t, r.cfg).Ping(t.Context())
	if !errors.Is(err, etl.ErrDenied) || !strings.Contains(err.Error(), "credential_process") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestConnectionSettings(t *testing.T) {
	server := newFake()
	var signature atomic.Value
	endpoint := amazontest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signature.Store(r.Header.Get("Authorization") + r.Header.Get("X-Amz-Security-Token"))
		server.ServeHTTP(w, r)
	}))
	keys := sqs.StaticKeys("mykey", "mysecret", "mytoken")
	for _, cfg := range []sqs.Config{
		{Region: "eu-west-1", Endpoint: endpoint, Credentials: keys},
		{Client: awssqs.New(awssqs.Options{Region: "eu-west-1", BaseEndpoint: &endpoint, Credentials: keys})},
	} {
		signature.Store("")
		r := newRig(t, cfg, nil)
		r.source.Put("Jobs", "1", sends(to("Q", "", "")))
		r.mustRun()
		got := signature.Load().(string)
		if !strings.Contains(got, "=mykey/") || !strings.Contains(got, "/eu-west-1/") || !strings.HasSuffix(got, "mytoken") {
			t.Errorf("signed with %q", got)
		}
	}
	if len(server.messages("Q")) != 2 {
		t.Errorf("got %v", server.messages("Q"))
	}
}
