package etltest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/source/memory"
)

// Delivery is what a sink promises its readers.
type Delivery int

const (
	// Mirror holds the rows of each document's present version, once.
	Mirror Delivery = iota + 1
	// ExactlyOnce holds the rows of every version, once.
	ExactlyOnce
	// AtLeastOnce holds the rows of every version, and after a failure may repeat some.
	AtLeastOnce
)

// SinkHarness is an empty output, and the means to write to it and read it back.
//
// The suite's documents are in the collection "Items", and look like
// {"group": "a", "values": ["v1", "v2"]}. Each value is unique, and becomes one row.
type SinkHarness struct {
	Delivery Delivery
	// New returns a sink on the output. It is called for each start of a task.
	New func() etl.Sink
	// Read returns the value of every row that a reader sees, in any order and
	// without markers of deletes. It is called while the task is idle but not
	// closed. For a queue, it returns all that was ever sent.
	Read func() []string
	// Write makes the row for one value. The default writes the column "value" to
	// the table "Items", with the partition key "group".
	Write func(out *etl.Output, group, value string)
	// Configure, if set, adjusts each task: to give it the sink's own transforms, say.
	Configure func(*etl.Config)
	// Patience limits each subtest. The default is two minutes.
	Patience time.Duration
}

func (h SinkHarness) patience() time.Duration { return h.Patience }

// TestSink checks that a sink keeps the contracts of [etl.Sink] and [etl.Writer].
// It runs real tasks, and makes them fail before and after each step of a
// commit. It calls setup once for each subtest.
func TestSink(t *testing.T, setup func(t *testing.T) SinkHarness) {
	t.Helper()
	runSuite(t, sinkRules(), setup)
}

func sinkRules() []rule[SinkHarness] {
	const (
		unrecorded = "until the state is saved, a commit has not happened: its changes are written again, perhaps with more, " +
			"so Open must discard what was prepared, and a sink that is exactly-once must have shown none of it."
		recorded = "once the state is saved, even by a write that reported failure, the changes are never written again: " +
			"Prepare must have made them durable, Close must leave them, and Open must finish the commit from env.State."
		repeated = "Commit may have run although the state still holds its intent, so finishing a commit again must change nothing."
	)
	var rules []rule[SinkHarness]
	add := func(name, contract string, check func(*sinkTrial)) {
		rules = append(rules, rule[SinkHarness]{name, contract, func(tr *trial, h SinkHarness) { check(newSinkTrial(tr, h)) }})
	}
	add("Methods", methodsContract, (*sinkTrial).methods)
	add("Resume", "a result replaces or follows the document's earlier ones, across restarts, and a run without changes alters nothing. "+
		"The results passed to Write, and their slices, are reused after the call.", (*sinkTrial).resume)
	add("Cancel", "a writer may be closed at any point, and the next one carries on from the saved state.", (*sinkTrial).cancel)
	for _, f := range []struct {
		at       step
		contract string
	}{
		{beforeWrite, unrecorded}, {afterWrite, unrecorded}, {beforePrepare, unrecorded}, {afterPrepare, unrecorded},
		{beforeSave, unrecorded}, {afterSave, recorded}, {beforeCommit, recorded},
		{afterCommit, repeated}, {beforeCleanup, repeated}, {afterCleanup, repeated},
	} {
		add("Crash"+string(f.at), f.contract, func(s *sinkTrial) { s.crash(f.at, f.contract == unrecorded) })
		add("Retry"+string(f.at), f.contract, func(s *sinkTrial) { s.retry(f.at) })
	}
	return rules
}

// sinkTrial plays an application against one output, and knows what that should hold.
type sinkTrial struct {
	*trial
	SinkHarness
	source  since
	state   etl.Store
	current map[string][]string // id -> values
	all     []string
	failed  bool // an at-least-once sink may now have repeats
}

func newSinkTrial(tr *trial, h SinkHarness) *sinkTrial {
	if h.Delivery == 0 || h.New == nil || h.Read == nil {
		tr.t.Fatal("etltest: a SinkHarness needs Delivery, New and Read")
	}
	if h.Write == nil {
		h.Write = func(out *etl.Output, group, value string) {
			out.Write("Items", []etl.Field{etl.F("group", etl.String(group))}, etl.F("value", etl.String(value)))
		}
	}
	log := memory.New()
	return &sinkTrial{trial: tr, SinkHarness: h, source: since{log, log.Apply()}, state: NewStore(), current: map[string][]string{}}
}

// Start makes the trial its own transformer.
func (s *sinkTrial) Start(etl.Env) (etl.TransformFunc, error) {
	return func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		for value := range doc.Get("values").Items() {
			s.Write(out, doc.Get("group").Text(), value.Text())
		}
		return nil
	}, nil
}

// change writes a round of changes of every kind as one transaction, so that they share a commit.
func (s *sinkTrial) change(round int) {
	var changes []etl.Change
	add := func(op etl.Op, key int, body string) string {
		id := fmt.Sprintf("items/%d", key)
		changes = append(changes, etl.Change{Op: op, Document: etl.Document{ID: id, Collection: "Items", JSON: []byte(body)}})
		delete(s.current, id)
		return id
	}
	put := func(key, rows int) {
		values, quoted := make([]string, rows), make([]string, rows)
		for i := range values {
			values[i] = fmt.Sprintf("v%d", len(s.all)+i+1)
			quoted[i] = strconv.Quote(values[i])
		}
		id := add(etl.OpPut, key, fmt.Sprintf(`{"group":"%c","values":[%s]}`, 'a'+(key+round)%2, strings.Join(quoted, ",")))
		s.current[id] = values
		s.all = append(s.all, values...)
	}
	const perRound = 6
	old, fresh := (round-1)*perRound, round*perRound
	for i := range perRound {
		put(fresh+i, 1+i%2)
	}
	put(fresh, 2)                // twice in one commit
	add(etl.OpDelete, 1000, "")  // never seen
	put(1001, 1)                 // in every commit, and in another partition each time
	put(old+1, 1)                // fewer rows
	put(old+2, 0)                // no rows
	add(etl.OpDelete, old+3, "") // deleted
	add(etl.OpPut, old+4, "{")   // a dead letter
	s.source.Apply(changes...)
}

func (s *sinkTrial) expected() []string {
	if s.Delivery == Mirror {
		return slices.Concat(slices.Collect(maps.Values(s.current))...)
	}
	return slices.Clone(s.all)
}

// run starts a task, runs it once, and returns what readers then see. Only f may make it fail.
func (s *sinkTrial) run(ctx context.Context, f *fault) []string {
	cfg := etl.Config{
		Name:       "etltest",
		Source:     s.source,
		Transforms: []etl.Transform{{Transformer: s}},
		Sink:       s.New(),
		Retry:      etl.Retry{Initial: time.Millisecond, Max: time.Millisecond, Attempts: 3},
	}
	if s.Configure != nil {
		s.Configure(&cfg)
	}
	cfg.Sink, cfg.State = faultySink{cfg.Sink, f}, faultyStore{s.state, f}
	task, err := etl.NewTask(cfg)
	s.must("NewTask", err)
	defer task.Close()
	_, err = task.RunOnce(ctx)
	s.failed = s.failed || f.fired.Load()
	cancelledOnPurpose := ctx.Err() != nil && s.ctx.Err() == nil
	if !errors.Is(err, etl.ErrDeadLetters) && !errors.Is(err, errCrash) && !cancelledOnPurpose {
		s.must("the run", err)
	}
	if f.at == afterOpen {
		return nil
	}
	return s.Read()
}

func (s *sinkTrial) compare(when string, got, want []string) {
	counts := map[string]int{}
	for _, value := range got {
		counts[value]++
	}
	var missing, doubled []string
	for _, value := range want {
		if counts[value] == 0 {
			missing = append(missing, value)
		} else if counts[value] > 1 && (s.Delivery != AtLeastOnce || !s.failed) {
			doubled = append(doubled, value)
		}
		delete(counts, value)
	}
	if len(missing)+len(doubled)+len(counts) > 0 {
		s.failf("%s, the output is wrong. Rows missing: %s; doubled: %s; unwanted: %s",
			when, few(missing), few(doubled), few(slices.Sorted(maps.Keys(counts))))
	}
}

func (s *sinkTrial) settle(when string) { s.compare(when, s.run(s.ctx, new(fault)), s.expected()) }

func (s *sinkTrial) methods() {
	sink := s.New()
	checkMethods[etl.Validator](s.trial, sink)
	checkMethods[etl.Pinger](s.trial, sink)
	for _, name := range []string{"Traits", "Fingerprint"} {
		if withPointerMethods(sink).MethodByName(name).IsValid() {
			s.failf("%T has a method %s, which the task does not call. A sink describes itself at the start of Open, "+
				"with env.Declare(etl.SinkTraits{...})", sink, name)
		}
	}
}

func (s *sinkTrial) resume() {
	s.settle("after a run on an empty source")
	for round := 1; round <= 3; round++ {
		s.change(round)
		s.settle(fmt.Sprintf("after run %d", round))
	}
	s.settle("after a run without changes")
}

func (s *sinkTrial) cancel() {
	for round, at := range []step{afterWrite, afterPrepare, beforeCommit} {
		s.change(round + 1)
		ctx, cancel := context.WithCancel(s.ctx)
		s.run(ctx, &fault{at: at, cancel: cancel})
		cancel()
		s.settle("after a run was cancelled at " + string(at) + " and another finished")
	}
}

// crash ends a task at a step, in the first commit and in a later one.
func (s *sinkTrial) crash(at step, unrecorded bool) {
	for round := 1; round <= 3; round += 2 {
		before := s.expected()
		s.change(round)
		got := s.run(s.ctx, &fault{at: at, crash: true})
		if unrecorded && s.Delivery != AtLeastOnce {
			s.compare("after a crash before the state was saved", got, before)
		}
		// Recovery is cut short too, and the next run has more to write than the one that failed.
		s.run(s.ctx, &fault{at: afterOpen, crash: true})
		s.change(round + 1)
		s.settle("after a crash and a restart")
	}
}

// retry fails a step once, so that the same task replays exactly the same changes.
func (s *sinkTrial) retry(at step) {
	for round := 1; round <= 2; round++ {
		s.change(round)
		s.compare("after a failure and a retry", s.run(s.ctx, &fault{at: at}), s.expected())
	}
}
