package etl_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

// stateHas reports whether a text occurs anywhere in the rig's state. Bodies are stored in base64.
func (r *rig) stateHas(text string) (found bool) {
	check(r.T, r.cfg.State.Scan(r.Context(), "", "", func(_ string, value []byte) bool {
		for skipped := range 3 {
			whole := (len(text) - skipped) / 3 * 3
			found = found || bytes.Contains(value, []byte(etl.Bytes([]byte(text[skipped:skipped+whole])).String()))
		}
		found = found || bytes.Contains(value, []byte(text))
		return true
	}))
	return found
}

func TestExcludedFieldsAppearNowhere(t *testing.T) {
	const secret = "correct horse battery"
	for _, exclude := range []etl.Exclusions{nil, {"USERS.password", "users.cards.number", "users.a.b", "audit"}} {
		r, log := newRig(t), new(bytes.Buffer)
		telling := transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
			user, err := out.Load(ctx, "users/1")
			entry, _ := out.Load(ctx, "audit/1")
			if entry != nil {
				user = entry
			}
			return errors.Join(err, errors.New(doc.Root.Raw()+user.Root.Raw()))
		})
		r.cfg.Exclude, r.cfg.Logger, r.cfg.MaxFailures = exclude, slog.New(slog.NewTextHandler(log, nil)), -1
		r.cfg.Transforms = []etl.Transform{
			{Name: "copy", Transformer: transform.Copy{}},
			{Name: "failing", Transformer: telling},
			{Name: "disabled", Transformer: transform.Copy{}},
		}
		r.once("")
		r.cfg.Transforms[2].Disabled = true
		r.src.Put("users", "users/1", strings.ReplaceAll(`{"Name": "Ann", "Pass\u0077ord": "X", "cards": [{"number": "X", "bank": 1}, 2], "a.b": "X", "a": {"b": "X"}}`, "X", secret))
		r.src.Put("audit", "audit/1", `{"text": "`+secret+`"}`)
		r.src.Apply(etl.Change{Document: etl.Document{ID: "users/2", Collection: "users", JSON: []byte(`{"password": "` + secret + `", broken`)}})
		if _, err := r.task().RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
			t.Fatal(err)
		}
		if leaks := exclude == nil; r.stateHas(secret) != leaks || strings.Contains(log.String(), secret) != leaks {
			t.Errorf("excluding %q: in the state %v; the log:\n%s", exclude, r.stateHas(secret), log)
		}
		if rows := r.sink.rows(t); exclude != nil && (len(rows) != 1 || rows["copy users/1"] != `{"Name":"Ann","cards":[{"bank":1},2],"a":{}}`) {
			t.Error(rows)
		}
	}
}

func TestAChangeOfExcludeReachesTheRowsThatExist(t *testing.T) {
	r := newRig(t)
	r.cfg.Transforms = []etl.Transform{{Name: "a", Transformer: transform.Copy{}}}
	r.src.Put("users", "users/1", `{"Name": "Ann", "Pin": 1}`)
	r.src.Put("audit", "audit/1", `{"Name": "x"}`)
	everything := map[string]string{"a users/1": `{"Name":"Ann","Pin":1}`, "a audit/1": row("x")}
	for _, step := range []struct {
		exclude etl.Exclusions
		want    map[string]string
	}{{nil, everything}, {etl.Exclusions{"users.pin", "audit"}, map[string]string{"a users/1": row("Ann")}}, {nil, everything}} {
		r.cfg.Exclude = step.exclude
		_, err := r.task().RunOnce(t.Context())
		check(t, err)
		r.await(step.want)
		r.sink.take()
		r.once("")
	}
}

func TestAChangeOfExcludeKeepsATaskThatStartedFromNow(t *testing.T) {
	r := newRig(t)
	r.cfg.FromNow, r.cfg.Transforms = true, []etl.Transform{{Name: "a", Transformer: transform.Copy{}}}
	r.src.Put("users", "users/old", row("Old"))
	r.once("")
	r.src.Put("users", "users/1", `{"Name": "Ann", "Pin": 1}`)
	r.src.Put("audit", "audit/1", row("x"))
	r.once("a users/1, a audit/1")
	r.cfg.Exclude = etl.Exclusions{"users.pin", "Audit"}
	r.once("-a audit/1, a users/1")
	r.await(map[string]string{"a users/1": row("Ann")})
}
