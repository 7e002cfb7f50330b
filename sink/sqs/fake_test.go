package sqs_test

import (
	"crypto/md5"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/etl/etl/internal/amazon/amazontest"
)

// fake stands in for SQS, and holds requests to the rules in the SDK's documentation.
type fake struct {
	mu     sync.Mutex
	queues map[string]*fakeQueue
	// failEntry, if set, returns the code with which an entry fails inside an HTTP 200.
	failEntry func(body string) string
	batches   []int // the size of each
}

type fakeQueue struct {
	fifo     bool
	limit    int
	messages []received
	seen     map[string]bool
}

type received struct {
	ID    string `json:"Id"`
	Body  string `json:"MessageBody"`
	Group string `json:"MessageGroupId"`
	Dedup string `json:"MessageDeduplicationId"`
}

type fakeRequest struct {
	QueueName  string
	QueueURL   string `json:"QueueUrl"`
	Attributes map[string]string
	Entries    []received
}

var (
	entryID = regexp.MustCompile(`^[\w-]{1,80}$`)
	fifoID  = regexp.MustCompile(`^[!-~]{1,128}$`)
)

func newFake() *fake { return &fake{queues: map[string]*fakeQueue{}} }

func (f *fake) create(name string, limit int) {
	f.locked(func() {
		f.queues[name] = &fakeQueue{fifo: strings.HasSuffix(name, ".fifo"), limit: limit, seen: map[string]bool{}}
	})
}

func (f *fake) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var in fakeRequest
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		amazontest.Fail(w, r, http.StatusBadRequest, "SerializationException", err.Error())
		return
	}
	out, code := f.serve(strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), "http://"+r.Host, in)
	if code != "" {
		amazontest.Fail(w, r, http.StatusBadRequest, code, "refused")
		return
	}
	_ = json.NewEncoder(w).Encode(out)
}

func (f *fake) serve(op, host string, in fakeRequest) (out any, code string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := in.QueueName
	if name == "" {
		name = path.Base(in.QueueURL)
	}
	if op == "CreateQueue" && f.queues[name] == nil {
		fifo := in.Attributes["FifoQueue"] == "true"
		if fifo != strings.HasSuffix(name, ".fifo") {
			return nil, "InvalidParameterValue"
		}
		f.queues[name] = &fakeQueue{fifo: fifo, limit: 1 << 20, seen: map[string]bool{}}
	}
	switch q := f.queues[name]; {
	case q == nil:
		return nil, "QueueDoesNotExist"
	case op == "GetQueueAttributes":
		return map[string]map[string]string{"Attributes": {"MaximumMessageSize": strconv.Itoa(q.limit)}}, ""
	case op == "SendMessageBatch":
		return f.send(q, in.Entries)
	}
	return map[string]string{"QueueUrl": host + "/000000000000/" + name}, ""
}

func (f *fake) send(q *fakeQueue, entries []received) (out any, code string) {
	if len(entries) == 0 {
		return nil, "EmptyBatchRequest"
	}
	total := 0
	for i, e := range entries {
		total += len(e.Body)
		switch {
		case i >= 10:
			return nil, "TooManyEntriesInBatchRequest"
		case total > 1<<20:
			return nil, "BatchRequestTooLong"
		case !entryID.MatchString(e.ID):
			return nil, "InvalidBatchEntryId"
		case slices.ContainsFunc(entries[:i], func(o received) bool { return o.ID == e.ID }):
			return nil, "BatchEntryIdsNotDistinct"
		case q.fifo != fifoID.MatchString(e.Group) || q.fifo != fifoID.MatchString(e.Dedup):
			return nil, "MissingParameter"
		}
	}
	f.batches = append(f.batches, len(entries))
	type result struct {
		ID                     string `json:"Id"`
		Code, MD5OfMessageBody string `json:",omitempty"`
	}
	var reply struct{ Successful, Failed []result }
	for _, e := range entries {
		switch code = ""; {
		case len(e.Body) > q.limit:
			code = "InvalidParameterValue"
		case !allowed(e.Body):
			code = "InvalidMessageContents"
		case f.failEntry != nil:
			code = f.failEntry(e.Body)
		}
		if code == "unlisted" {
			continue
		} else if code != "" {
			reply.Failed = append(reply.Failed, result{ID: e.ID, Code: code})
			continue
		}
		if !q.fifo || !q.seen[e.Dedup] {
			q.messages, q.seen[e.Dedup] = append(q.messages, e), true
		}
		sum := md5.Sum([]byte(e.Body))
		reply.Successful = append(reply.Successful, result{ID: e.ID, MD5OfMessageBody: hex.EncodeToString(sum[:])})
	}
	return reply, ""
}

func allowed(body string) bool {
	return utf8.ValidString(body) && !strings.ContainsFunc(body, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	})
}

func (f *fake) messages(queue string) (all []received) {
	f.locked(func() {
		if q := f.queues[queue]; q != nil {
			all = slices.Clone(q.messages)
		}
	})
	return all
}

func (f *fake) events(t testing.TB, queue string) []event.Event {
	t.Helper()
	return parse(t, f.messages(queue))
}

// parse reads messages as a consumer would, with the CloudEvents SDK.
func parse(t testing.TB, messages []received) []event.Event {
	t.Helper()
	events := make([]event.Event, len(messages))
	for i, m := range messages {
		if err := json.Unmarshal([]byte(m.Body), &events[i]); err != nil {
			t.Fatalf("%v in %s", err, m.Body)
		}
		if err := events[i].Validate(); err != nil {
			t.Fatalf("%v in %s", err, m.Body)
		}
	}
	return events
}

func partitionKey(e event.Event) string { return fmt.Sprint(e.Extensions()["partitionkey"]) }
