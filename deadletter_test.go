package etl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

func TestEachKindOfFailureIsADeadLetter(t *testing.T) {
	r := newRig(t)
	r.cfg.MaxDocumentBytes, r.cfg.MaxDepth = 100, 3
	r.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("T", nil, etl.F("Name", etl.String("x")))
		switch doc.ID {
		case "panics":
			panic("boom")
		case "throws":
			return &etl.ScriptError{Script: "s.js", Line: 7, Column: 1, Err: errors.New("no\n\x1b[0m")}
		}
		return nil
	})
	put := func(id, json string) etl.Change {
		return etl.Change{Document: etl.Document{ID: id, Collection: "Orders", JSON: []byte(json)}}
	}
	r.src.Apply(put("good", `{}`), put("panics", `{}`), put("throws", `{}`), put("array", `[]`), put("broken", `{"a"`),
		put("deep", `{"a":[[[1]]]}`), put("large", `{"a":"`+strings.Repeat("x", 100)+`"}`),
		etl.Change{Place: "f.jsonl", Line: 9, Err: errors.New("unreadable")})
	task := r.task()
	stats, err := task.RunOnce(t.Context())
	if !errors.Is(err, etl.ErrDeadLetters) || stats.DeadLetters != 7 {
		t.Fatalf("%v, %+v", err, stats)
	}
	r.await(map[string]string{"a good": row("x")})
	letters := r.letters(task)
	for i, want := range []string{
		"panics: panic at deadletter_test.go:", `throws: s.js:7:1: no\n\x1b[0m`, "array: the document is not a JSON object", "broken: invalid JSON",
		"more than 3 levels", "108 bytes, and the limit is 100", "f.jsonl:9: unreadable",
	} {
		if !strings.Contains(letters[i].String(), want) || !letters[i].New {
			t.Errorf("%s, want %s", letters[i], want)
		}
	}
	if letters[1].ScriptLine != 7 || r.status(task).DeadLetters != 7 {
		t.Errorf("%+v, %+v", letters[1], r.status(task))
	}

	if _, err := task.RunOnce(t.Context()); err != nil || r.letters(task)[0].New {
		t.Errorf("old dead letters count as new: %v", err)
	}
	r.src.Put("Orders", "array", `{}`)
	r.src.Delete("broken")
	r.src.Apply(etl.Change{Op: etl.OpDelete, Place: "f.jsonl", Line: 9})
	check(t, task.DiscardDeadLetters(t.Context(), "deep"))
	if _, err := task.RunOnce(t.Context()); err != nil || len(r.letters(task)) != 3 {
		t.Errorf("%v, leaving %v", err, r.letters(task))
	}
}

func TestRetryDeadLetters(t *testing.T) {
	r := newRig(t)
	r.src.Put("Orders", "o1", body("!", ""))
	r.src.Put("Orders", "o2", body("!", ""))
	r.once("a o1, a o2")
	r.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("T", nil, etl.F("Name", doc.Get("Name").Value()))
		return nil
	})
	check(t, r.task().RetryDeadLetters(t.Context(), "o2"))
	r.once("a o2")

	task, _ := r.follow()
	check(t, task.RetryDeadLetters(t.Context()))
	r.await(map[string]string{"a o1": row("!"), "a o2": row("!")})
	if letters := r.letters(task); len(letters) > 0 {
		t.Error(letters)
	}
}

func TestMostlyFailingStopsWithoutAdvancing(t *testing.T) {
	for _, c := range []struct {
		bad, good int
		want      error
	}{{99, 0, etl.ErrDeadLetters}, {100, 100, etl.ErrDeadLetters}, {100, 99, etl.ErrTooManyFailures}} {
		r := newRig(t)
		for i := range c.bad + c.good {
			r.src.Put("Orders", fmt.Sprint("o", i), body(map[bool]string{true: "!"}[i < c.bad], ""))
		}
		task := r.task()
		if _, err := task.RunOnce(t.Context()); !errors.Is(err, c.want) {
			t.Fatalf("%+v: %v", c, err)
		}
		stats, _ := task.RunOnce(t.Context())
		if stopped := errors.Is(c.want, etl.ErrTooManyFailures); stopped != (stats.Read > 0) || stopped && len(r.sink.rows(t))+len(r.letters(task)) > 0 {
			t.Errorf("%+v: the next run did %+v", c, stats)
		}
	}
}
