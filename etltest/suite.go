package etltest

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/etl/etl"
)

// A suite is a list of rules, and runs each as a subtest on a new harness. A check
// does not fail the test itself. It ends with a verdict, to which the suite adds the
// rule's contract, and which this package's own tests can expect from a broken part.

// A rule is one part of a contract, with a check of it on a harness of type H.
type rule[H any] struct {
	name, contract string
	check          func(*trial, H)
}

// trial is one check in progress. Its methods end the check by panicking with a verdict.
type trial struct {
	t   *testing.T
	ctx context.Context // ends when patience has run out
}

type verdict struct {
	text    string
	skipped bool
}

func (*trial) failf(format string, args ...any) { panic(verdict{text: fmt.Sprintf(format, args...)}) }

func (*trial) skip(reason string) { panic(verdict{text: reason, skipped: true}) }

func (tr *trial) must(call string, err error) {
	if err != nil {
		tr.failf("%s failed: %v", call, err)
	}
}

const methodsContract = "the task finds an optional method only if its name, its signature and its receiver are exactly those of the interface."

type harness interface{ patience() time.Duration }

// try returns the zero verdict if h keeps the rule.
func try[H harness](t *testing.T, r rule[H], h H) (v verdict) {
	ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(h.patience(), 2*time.Minute))
	defer cancel()
	defer func() {
		switch p := recover().(type) {
		case nil:
		case verdict:
			v = p
		default:
			panic(p)
		}
	}()
	r.check(&trial{t, ctx}, h)
	return verdict{}
}

func runSuite[H harness](t *testing.T, rules []rule[H], setup func(*testing.T) H) {
	t.Helper()
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			t.Helper()
			v := try(t, r, setup(t))
			switch {
			case v.skipped:
				t.Skip(v.text)
			case v.text != "":
				t.Errorf("%s\nThe contract: %s", v.text, r.contract)
			}
		})
	}
}

// few shortens a list for a message.
func few(items []string) string {
	const most = 6
	if len(items) > most {
		return fmt.Sprintf("%q and %d more", items[:most], len(items)-most)
	}
	return fmt.Sprintf("%q", items)
}

// validate calls the method that etl.NewTask would call.
func validate(part any) error {
	if v, ok := part.(etl.Validator); ok {
		return v.Validate()
	}
	return nil
}
