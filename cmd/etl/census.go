package main

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/etl/etl"
	"github.com/etl/etl/transform/js"
)

// census finds the collections that a run read from their start without meeting a document. They are probably misspelt.
type census struct {
	listed, met sync.Map // sets of names in lower case
}

// watch returns a source and a script that report to the census.
func (c *census) watch(source etl.Source, script *js.Script) (etl.Source, etl.Transformer) {
	return censusSource{source, c}, censusScript{script, c}
}

func (c *census) empty(collections []string) []string {
	return slices.DeleteFunc(slices.Clone(collections), func(name string) bool {
		_, listed := c.listed.Load(strings.ToLower(name))
		_, met := c.met.Load(strings.ToLower(name))
		return met || !listed
	})
}

type censusSource struct {
	etl.Source
	census *census
}

func (s censusSource) Validate() error {
	if v, ok := s.Source.(etl.Validator); ok {
		return v.Validate()
	}
	return nil
}

func (s censusSource) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	if req.From == nil && !req.FromNow {
		for _, name := range req.Collections {
			s.census.listed.Store(strings.ToLower(name), true)
		}
	}
	return s.Source.Open(ctx, req)
}

type censusScript struct {
	*js.Script
	census *census
}

func (s censusScript) Start(env etl.Env) (etl.TransformFunc, error) {
	run, err := s.Script.Start(env)
	var last string
	return func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		if doc.Collection != last {
			last = strings.Clone(doc.Collection)
			s.census.met.Store(strings.ToLower(last), true)
		}
		return run(ctx, doc, out)
	}, err
}
