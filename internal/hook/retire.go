package hook

import "context"

// A wrapper around a source hides its Retire method, but passes the context of
// Open along. So a host that retires a wrapped source opens it once, and collects
// what the sources inside offer.

// RetireFunc removes what a source keeps on its server for one task.
type RetireFunc func(context.Context) error

type retireKey struct{}

// WithRetireOffers returns a context in which [OnRetire] calls collect.
func WithRetireOffers(ctx context.Context, collect func(RetireFunc)) context.Context {
	return context.WithValue(ctx, retireKey{}, collect)
}

// OnRetire is the first call in the Open of a source that is an etl.Retirer. It
// does nothing unless the task is being retired.
func OnRetire(ctx context.Context, retire RetireFunc) {
	if collect, ok := ctx.Value(retireKey{}).(func(RetireFunc)); ok {
		collect(retire)
	}
}
