// Package tuning lets the module's own tests change sizes that programs cannot.
package tuning

import "context"

// Sizes must be the same on all ranks. Zero means the default.
type Sizes struct {
	// EagerLimit is the largest message sent before its receiver asks; -1 for none.
	EagerLimit int
	// Segment is what a collective cuts its blocks into.
	Segment int
	// Workers pump data connections; -1 for none.
	Workers int
	// SingleCopy uses single-copy reads in shared memory even where they are slow.
	SingleCopy bool
	// Bounce is the GPU memory that a NIC receives into, and Outbox what it sends from.
	Bounce, Outbox int
}

type key struct{}

// With returns a context that makes comm.Join use s.
func With(ctx context.Context, s Sizes) context.Context { return context.WithValue(ctx, key{}, s) }

// From returns the Sizes in ctx.
func From(ctx context.Context) Sizes {
	s, _ := ctx.Value(key{}).(Sizes)
	return s
}
