package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/host/dashboard"
	"github.com/etl/etl/internal/leakcheck"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform/js"
)

func TestMain(m *testing.M) { leakcheck.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// markup stands in every place where documents' text reaches the page.
const markup = `<img src=x onerror="document.title='run'"><b>secret</b>`

const salesScript = `if (this.Units < 0) throw new Error('negative units: ' + this.Note);
output('saw ' + id(this));
loadToSales(partitionBy(['year', this.Year]), { Product: this.Product, Units: this.Units, Price: this.Price });`

type failingSource struct{ err error }

func (s failingSource) Open(context.Context, etl.Request) (etl.Feed, error) { return nil, s.err }
func (s failingSource) Ping(context.Context) error                          { return s.err }

// service is three running tasks: to Parquet, to an aggregate, and one whose source is down.
type service struct {
	*testing.T
	source               *memory.Source
	sales, units, broken *etl.Task
}

func newService(t *testing.T, orders int) *service {
	s := &service{T: t, source: memory.New()}
	for i := range orders {
		s.order(i)
	}
	script, err := js.Compile("sales.js", salesScript)
	check(t, err)
	type order struct {
		Product string
		Units   float64
	}
	index := aggregate.New(aggregate.Definition[string, aggregate.Summary]{
		Name: "Units", Reduce: aggregate.Summarize,
		Maps: []aggregate.Map[string, aggregate.Summary]{aggregate.From("Orders", func(_ context.Context, o *order, out aggregate.Output[string, aggregate.Summary]) error {
			out.Emit(o.Product, aggregate.Measure(o.Units))
			return nil
		})},
	})
	lines := []etl.Transform{{Name: "lines", Collections: []string{"Orders"}, Transformer: script}}
	lake := func() etl.Sink {
		return parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(t.TempDir())}})
	}
	s.sales = s.start(etl.Config{Name: "sales", Source: s.source, Transforms: lines, Sink: lake()})
	s.units = s.start(etl.Config{Name: "units", Source: s.source, Transforms: index.Transforms(), Sink: index})
	s.broken = s.start(etl.Config{Name: "broken", Source: failingSource{errors.New(markup)}, Transforms: lines, Sink: lake(), Retry: etl.Retry{Initial: time.Hour}})
	s.await(s.sales, func(st etl.Status) bool { return st.Stats.Rows == int64(orders) })
	s.await(s.units, func(st etl.Status) bool { return st.Stats.Documents == int64(orders) })
	s.await(s.broken, func(st etl.Status) bool { return st.Phase == etl.PhaseRetrying })
	return s
}

func (s *service) order(i int) {
	product := []string{"Espresso beans", "Green tea"}[i%2]
	s.source.Put("Orders", fmt.Sprint("orders/", i), map[string]any{"Product": product, "Units": 1 + i%5, "Price": 4.5, "Year": 2025})
}

func (s *service) addMarkup() {
	s.source.Put("Orders", markup, map[string]any{"Product": markup, "Units": -1, "Note": markup})
	s.await(s.sales, func(st etl.Status) bool { return st.DeadLetters > 0 })
	s.await(s.units, func(st etl.Status) bool { return st.Stats.Documents == int64(s.source.Len()) })
}

func (s *service) start(cfg etl.Config) *etl.Task {
	cfg.StateDir, cfg.BatchTime = s.TempDir(), 20*time.Millisecond
	task, err := etl.NewTask(cfg)
	check(s.T, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := errors.Join(task.Run(s.Context()), task.Close()); err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(running.Wait)
	return task
}

func (s *service) await(task *etl.Task, done func(etl.Status) bool) {
	s.Helper()
	testenv.Eventually(s.T, "a status of "+task.Config().Name, func() bool {
		status, err := task.Status(s.Context())
		check(s.T, err)
		return done(status)
	})
}

func (s *service) handler(authorize func(*http.Request) dashboard.Access, tasks ...*etl.Task) http.Handler {
	if tasks == nil {
		tasks = []*etl.Task{s.sales, s.units, s.broken}
	}
	h, err := dashboard.New(s.Context(), dashboard.Config{Tasks: tasks, Authorize: authorize})
	check(s.T, err)
	return h
}

func grant(a dashboard.Access) func(*http.Request) dashboard.Access {
	return func(*http.Request) dashboard.Access { return a }
}

// expect makes a GET, or with a body a POST, and checks the status and a part of the answer.
func (s *service) expect(h http.Handler, target, body string, code int, part string, headers ...string) string {
	s.Helper()
	r := httptest.NewRequest(http.MethodGet, target, nil)
	if body != "" {
		r.Method, r.Body = http.MethodPost, io.NopCloser(strings.NewReader(body))
		r.Header.Set("Content-Type", "application/json")
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	answer := w.Header().Get("Location") + w.Body.String()
	if w.Code != code || !strings.Contains(answer, part) {
		s.Errorf("%s: %d %.300s\nwant %d with %s", target, w.Code, answer, code, part)
	}
	return answer
}

func TestWithoutAuthorisationOnlyCountsAndStatesShow(t *testing.T) {
	s := newService(t, 10)
	s.addMarkup()
	h, reader := s.handler(nil), s.handler(grant(dashboard.AccessRead))
	shown := s.expect(h, "/api/tasks", "", 200, `"rows":10,`) + s.expect(h, "/api/health", "", 503, `"broken":"retrying"`)
	if strings.Contains(shown, "secret") || strings.Contains(shown, "Sales") {
		t.Errorf("content is shown: %s", shown)
	}
	for _, name := range []string{"tables", "dead-letters", "groups", "tree"} {
		s.expect(h, "/api/"+name+"?task=sales", "", 403, "not authorised")
	}
	for _, name := range []string{"run", "enable", "disable", "reset", "retry", "ping", "test", "scripts"} {
		s.expect(h, "/api/"+name+"?task=sales", "{}", 403, "not authorised")
		s.expect(reader, "/api/"+name+"?task=sales", "{}", 403, "not authorised")
	}
	s.expect(s.handler(nil, s.sales), "/api/health", "", 200, `"ok":true`)
}

func TestReading(t *testing.T) {
	s := newService(t, 10)
	s.addMarkup()
	h := s.handler(grant(dashboard.AccessRead))
	s.expect(h, "/api/tasks", "", 200, "secret")
	s.expect(h, "/api/tables?task=sales", "", 200, `{"name":"Price","type":"float64"}`)
	s.expect(h, "/api/dead-letters?task=sales", "", 200, "negative units")
	s.expect(h, "/api/dead-letters?task=sales&skip=1", "", 200, "[]")
	s.expect(h, `/api/groups?task=units&after="Espresso+beans"`, "", 200, `[{"key":"\"Green tea\""`)
	s.expect(h, "/api/tree?task=units&key=Green+tea", "", 200, `"document":"orders/9"`)
	for _, missing := range []string{"tree?task=units&key=x", "tables?task=units", "groups?task=sales", "tables?task=other", "other"} {
		s.expect(h, "/api/"+missing, "", 404, "")
	}
}

func TestActions(t *testing.T) {
	s := newService(t, 10)
	s.addMarkup()
	h := s.handler(grant(dashboard.AccessControl))
	s.expect(h, "/api/disable?task=sales", `{"transform":"lines"}`, 200, "")
	s.await(s.sales, func(st etl.Status) bool { return st.Transforms[0].Disabled && !st.Disabled })
	s.expect(h, "/api/enable?task=sales", `{"transform":"lines"}`, 200, "")
	s.expect(h, "/api/retry?task=sales", `{}`, 200, "")
	s.await(s.sales, func(st etl.Status) bool { return st.Stats.Refreshed == 1 })
	s.expect(h, "/api/reset?task=sales", `{"name":"lines"}`, 400, "name")
	s.expect(h, "/api/reset?task=sales", `{"transform":"other"}`, 404, "other")
	s.expect(h, "/api/reset?task=sales", `{}`, 200, "")
	s.await(s.sales, func(st etl.Status) bool { return st.Stats.Rows == 20 })
	s.expect(h, "/api/run?task=broken", `{}`, 200, "")
	s.await(s.broken, func(st etl.Status) bool { return st.Stats.Retries == 2 })
	s.expect(h, "/api/ping?task=sales", `{}`, 200, "")
	s.expect(h, "/api/ping?task=broken", `{}`, 500, "source: ")
	s.expect(h, "/api/test?task=sales", `{"id":"orders/1","script":"loadToT(partitionBy(7), {A: this.Units})"}`, 200, `"keys":["_partition=7"],"values":"{\"A\":2}"`)
	s.expect(h, "/api/test?task=sales", `{"id":"orders/1","script":"loadToT(;"}`, 400, "test.js:1:")
	s.expect(h, "/api/test?task=sales", `{"id":"orders/404","script":"loadToT(this)"}`, 404, "orders/404")
}

func TestCrossSiteRequestsAreRefused(t *testing.T) {
	s := newService(t, 1)
	h := s.handler(grant(dashboard.AccessControl))
	const target = "/api/disable?task=sales"
	s.expect(h, target, "", 405, "POST")
	s.expect(h, target, "{}", 403, "", "Sec-Fetch-Site", "cross-site")
	s.expect(h, target, "{}", 403, "", "Origin", "https://elsewhere.example")
	s.expect(h, target, "{}", 415, "", "Content-Type", "text/plain")
	if status, err := s.sales.Status(t.Context()); err != nil || status.Disabled {
		t.Errorf("%+v, %v", status, err)
	}
}

func TestAnyMountPoint(t *testing.T) {
	s := newService(t, 1)
	h := s.handler(nil)
	for _, mounted := range []http.Handler{h, http.StripPrefix("/ops/etl", h), http.StripPrefix("/ops/etl/", h)} {
		s.expect(mounted, "/ops/etl/", "", 200, "<title>")
		s.expect(mounted, "/ops/etl/app.js", "", 200, "import")
		s.expect(mounted, "/ops/etl/api/tasks", "", 200, `"id":"sales"`)
	}
	s.expect(h, "/ops/etl", "", 302, "./etl/")
	s.expect(http.StripPrefix("/ops/etl", h), "/ops/etl", "", 302, "./etl/")
	if _, err := dashboard.New(t.Context(), dashboard.Config{Tasks: []*etl.Task{s.sales, s.sales}}); err == nil {
		t.Error("two tasks of one name were accepted")
	}
}
