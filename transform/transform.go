// Package transform shapes documents with Go functions.
//
// [Typed] hands a function each document as a struct. The function writes
// structs to a [Table] or a [Queue], and reads related documents through a
// [Lookup]. [Func] is the same without a struct for the input.
//
// # Reading
//
// Input follows the tags and matching rules of encoding/json. Beyond those, a
// time.Time takes any ISO 8601 date or date-time and is in UTC, an integer may
// be written 2.0, a number that no float64 holds is a json.Number in an any, and a
// field may be an [etl.Node] or an [etl.Value]. A value that does not fit fails the
// document with an error that names its path. These tags fill a field of the
// outermost struct from the document's envelope:
//
//	ID         string    `etl:",id"`
//	Collection string    `etl:",collection"`
//	Modified   time.Time `etl:",modified"`
//
// # Writing
//
// Each exported field is a column, whose type follows from the field's. Nil
// pointers are null, and nested values become JSON. The column's name is the
// one in the etl tag, else in the json tag, else the field's; "-" leaves the
// field out. After the name, the etl tag takes these options:
//
//	partition     a table's partition key, not a column; outermost first
//	attribute     an event's attribute, not part of its data
//	nullzero      the zero value is written as null
//	date          a date, from a time.Time or ISO 8601 text
//	local         a date and time of day without a zone, from the same
//	decimal(p,s)  a number of p digits, rounded to s of them after the point
//	nested        a struct, slice or array is stored as a struct or list, not as JSON
package transform

import (
	"context"
	"errors"
	"fmt"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/codec"
)

// Func is a function as an [etl.Transformer], under the contract of
// [etl.TransformFunc]. The task's workers call it concurrently.
type Func func(ctx context.Context, doc *etl.Document, out *etl.Output) error

// Validate refuses a nil function.
func (f Func) Validate() error {
	if f == nil {
		return errors.New("transform: the function is nil")
	}
	return nil
}

// Start implements [etl.Transformer].
func (f Func) Start(etl.Env) (etl.TransformFunc, error) { return etl.TransformFunc(f), f.Validate() }

// Typed returns a transformer that decodes each document into a new T and calls
// f, from several goroutines at once. f may change the T and keep it, apart from
// any [etl.Node] in it. If T cannot be read from JSON, [etl.NewTask] says why.
func Typed[T any](f func(ctx context.Context, doc *T, out *etl.Output) error) etl.Transformer {
	decoder, err := codec.NewDecoder[T]()
	if f == nil {
		err = errors.New("the function is nil")
	}
	if err != nil {
		err = fmt.Errorf("transform: %w", err)
	}
	return &typed[T]{f, decoder, err}
}

type typed[T any] struct {
	f       func(context.Context, *T, *etl.Output) error
	decoder *codec.Decoder[T]
	err     error
}

func (t *typed[T]) Validate() error { return t.err }

func (t *typed[T]) CopiesDocuments() bool { return t.err == nil && t.decoder.Copies() }

func (t *typed[T]) Start(etl.Env) (etl.TransformFunc, error) {
	if t.err != nil {
		return nil, t.err
	}
	arena := new(codec.Arena)
	return func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		v := t.decoder.New(arena)
		if err := t.decoder.Document(arena, doc, v); err != nil {
			return err
		}
		return t.f(ctx, v, out)
	}, nil
}
