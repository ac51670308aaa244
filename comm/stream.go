package comm

import (
	"context"
	"slices"

	"github.com/goccl/goccl/internal/engine"
)

// OnStream returns a view of c, with the same ranks, order of calls and fate. On the view, a call
// on GPU buffers is queued on a CUDA stream and returns at once, like a kernel launch. Its buffers
// are the library's until the stream has passed it. Other calls behave as on c, and closing either
// closes both.
//
// stream is a CUstream or cudaStream_t of the primary context, or 0 for the legacy default
// stream. For cudaStreamPerThread, lock the goroutine to its thread.
//
// A later failure, even that of a Recv, fails c and lets the stream go on. So synchronise the
// stream and then check [Comm.Err] before trusting a result. Do so before Close too, which fails
// the calls that are still queued. A call's context governs only its queueing, and Recv returns
// a zero Status. A Start call's context and [Request] last until the stream has passed it.
//
// The calls of a Comm run one after another, whatever their streams. Those that wait for each
// other, such as the Sends and Recvs of a ring, belong in a [Comm.Group].
//
// While the stream is captured, calls go into its graph and run at each replay. All ranks must
// then capture a collective, and replay it equally often.
func (c *Comm) OnStream(stream uintptr) *Comm {
	if c == nil || c.group == nil {
		return c
	}
	return c.through(&streamChannel{c.group.Channel, stream})
}

func (c *Comm) through(channel engine.Channel) *Comm {
	view := *c
	view.channel = channel
	return &view
}

// A streamChannel queues the calls that have a GPU buffer, and passes on the rest.
type streamChannel struct {
	engine.Channel
	stream uintptr
}

// hasGPUBuffer also counts an empty one, since a rank with nothing to move must not block.
func hasGPUBuffer(q *engine.Queued) bool {
	dst, src := q.Buffers()
	return dst.GPU != nil || src.GPU != nil
}

// queued copies the counts, which are the caller's again when the call returns.
func queued(c *engine.Call) engine.Queued {
	q := engine.Queued{Call: *c}
	q.Call.DstCounts, q.Call.SrcCounts = slices.Clone(c.DstCounts), slices.Clone(c.SrcCounts)
	return q
}

func (s *streamChannel) Run(ctx context.Context, c *engine.Call) error {
	if c.Dst.GPU == nil && c.Src.GPU == nil {
		return s.Channel.Run(ctx, c)
	}
	_, err := s.Enqueue(ctx, s.stream, []engine.Queued{queued(c)}, false)
	return err
}

func (s *streamChannel) Start(ctx context.Context, c engine.Call) engine.Future {
	if q := queued(&c); hasGPUBuffer(&q) {
		return s.start(ctx, []engine.Queued{q})
	}
	return s.Channel.Start(ctx, c)
}

func (s *streamChannel) Exchange(ctx context.Context, x *engine.Exchange) (engine.Status, error) {
	if x.Recv.Buf.GPU == nil && x.Send.Buf.GPU == nil {
		return s.Channel.Exchange(ctx, x)
	}
	_, err := s.Enqueue(ctx, s.stream, []engine.Queued{{Exchange: *x}}, false)
	return engine.Status{}, err
}

func (s *streamChannel) StartExchange(ctx context.Context, x engine.Exchange) engine.Future {
	if q := (engine.Queued{Exchange: x}); hasGPUBuffer(&q) {
		return s.start(ctx, []engine.Queued{q})
	}
	return s.Channel.StartExchange(ctx, x)
}

func (s *streamChannel) start(ctx context.Context, calls []engine.Queued) engine.Future {
	future, err := s.Enqueue(ctx, s.stream, calls, true)
	if err != nil {
		return settled{err}
	}
	return future
}

// settled is the Future of a call that is over before it returns.
type settled struct{ err error }

func (settled) Done() <-chan struct{}          { return closed }
func (s settled) Wait() (engine.Status, error) { return engine.Status{}, s.err }
