package etl

import "context"

type loader struct{}

func (*loader) load(context.Context, string) (*Document, error) { return nil, ErrNoLookup }
