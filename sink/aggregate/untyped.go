package aggregate

// Untyped returns ix. It lets code that holds a [Typed] of unknown types, as an etl.Sink, reach its Index.
func (ix *Index) Untyped() *Index { return ix }
