package reporting

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/schema"
)

// maxPlans bounds the cache when column names come from the data.
const maxPlans = 4096

// A worker applies the rules for one goroutine. It lets the inner transformer run, takes its rows
// back, and writes each again by a plan that is made once for the row's shape.
type worker struct {
	inner etl.TransformFunc
	rules *Rules
	// numbers is the type of Rules.Numbers, or nil.
	numbers *etl.Column
	plans   map[*etl.Shape]*plan
}

func (w *worker) transform(ctx context.Context, doc *etl.Document, out *etl.Output) error {
	if err := w.inner(ctx, doc, out); err != nil {
		return err
	}
	for _, row := range out.Take() {
		p, err := w.plan(row.Shape)
		if err == nil {
			err = w.rewrite(ctx, p, doc.ID, row, out)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) plan(shape *etl.Shape) (*plan, error) {
	if p, ok := w.plans[shape]; ok {
		return p, nil
	}
	p, err := w.rules.plan(shape)
	if err != nil {
		return nil, err
	}
	if w.plans == nil || len(w.plans) >= maxPlans {
		w.plans = map[*etl.Shape]*plan{}
	}
	w.plans[shape] = p
	return p, nil
}

func (w *worker) rewrite(ctx context.Context, p *plan, id string, in etl.Row, out *etl.Output) (err error) {
	row := out.Append(p.shape)
	for i, key := range in.Keys {
		if !p.shape.Event {
			key = w.trim(key)
		}
		row.Keys[i] = key
	}
	var last etl.Value // the latest of the inner row's values, which a description takes as its code
	for i := range p.steps {
		s := &p.steps[i]
		var v etl.Value
		switch s.from {
		case fromNothing:
			last = v
		case fromID:
			v = etl.String(id)
		case fromDescription:
			v, err = w.describe(ctx, s.code, last, out)
		case fromCombined:
			description := row.Values[i-1]
			if !last.IsNull() && !description.IsNull() {
				v = etl.String(last.String() + " - " + description.Text())
			} else {
				v, err = last.As(etl.KindString)
			}
		default:
			last = w.trim(in.Values[s.from])
			v, err = w.convert(p, i, last)
		}
		if err != nil {
			return p.columnError(i, err)
		}
		if v.IsNull() && !s.fallback.IsNull() {
			v = s.fallback.WithSourceType(v.SourceType())
		}
		row.Values[i] = v
	}
	return nil
}

func (w *worker) trim(v etl.Value) etl.Value {
	if w.rules.Trim && v.Kind() == etl.KindString {
		return etl.String(strings.TrimSpace(v.Text())).WithSourceType(v.SourceType())
	}
	return v
}

func (w *worker) convert(p *plan, column int, v etl.Value) (etl.Value, error) {
	s, declared := &p.steps[column], &p.shape.Columns[column]
	switch {
	case s.expect != "" && !v.IsNull() && !s.expect.admits(v):
		return v, fmt.Errorf("the %s %.40q is not of the same sort as the column's default", v.Kind(), v)
	case w.numbers != nil && isNumber(cmp.Or(declared.Kind, kindOf(v))):
		return w.asNumber(p, v)
	case s.kind == etl.KindNull:
		return v, nil
	case p.shape.Event:
		return v.As(s.kind)
	default:
		return schema.Fit(*declared, v)
	}
}

// asNumber gives a value the one type of Rules.Numbers, also in place of its source's.
func (w *worker) asNumber(p *plan, v etl.Value) (_ etl.Value, err error) {
	// A source spells NaN and the infinities as text.
	spelledOut := v.Kind() == etl.KindString && isNumber(kindOf(v))
	if !p.shape.Event && (w.numbers.Kind == etl.KindDecimal || spelledOut) {
		v, err = schema.Fit(*w.numbers, v)
	} else {
		v, err = v.As(w.numbers.Kind)
	}
	return v.WithSourceType(w.numbers), err
}

func (w *worker) describe(ctx context.Context, c *Code, code etl.Value, out *etl.Output) (etl.Value, error) {
	if code.IsNull() || code.String() == "" {
		return etl.Value{}, nil
	}
	doc, err := out.Load(ctx, c.Prefix+code.String())
	if doc == nil || err != nil {
		return etl.Value{}, err
	}
	if claimed := hook.Claim(ctx, doc); claimed != nil {
		claimed.Read(c.Field)
	}
	return w.trim(doc.Get(c.Field).Value()).As(etl.KindString)
}
