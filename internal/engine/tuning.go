package engine

import (
	"context"
	"sync/atomic"
)

// Tuning lets the module's own tests change sizes that programs cannot. It must be
// the same on all ranks. Zero means the default.
type Tuning struct {
	// EagerLimit is the largest message sent before its receiver asks; -1 for none.
	EagerLimit int
	// Segment is what a collective cuts its blocks into.
	Segment int
	// Workers move bulk data; -1 for none.
	Workers int
	// SingleCopy uses single-copy reads in shared memory even where they are slow.
	SingleCopy bool
	// Bounce is the GPU memory that a NIC receives into, and Outbox what it sends from.
	Bounce, Outbox int
}

// EndpointTuning is what p2p.Listen uses if it is set, since Listen has no context.
var EndpointTuning atomic.Pointer[Tuning]

type tuningKey struct{}

// WithTuning returns a context that makes comm.Join use t.
func WithTuning(ctx context.Context, t Tuning) context.Context {
	return context.WithValue(ctx, tuningKey{}, t)
}

// TuningOf returns the Tuning in ctx.
func TuningOf(ctx context.Context) Tuning {
	t, _ := ctx.Value(tuningKey{}).(Tuning)
	return t
}
