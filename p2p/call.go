package p2p

import (
	"cmp"
	"context"
	"fmt"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/span"
)

// Run implements engine.Channel.
func (ch *channel) Run(ctx context.Context, c *engine.Call) error {
	showOrderIfExposed()
	e := ch.e
	if !isPlain(&c.Dst) || !isPlain(&c.Src) {
		return ch.runWhole(ctx, c)
	}
	e.mu.Lock()
	if !ch.isIdle(ctx) {
		e.mu.Unlock()
		return ch.runWhole(ctx, c)
	}
	var err error
	if f := ch.runQuickly(ctx, c); f != nil {
		_, err = f.await()
	}
	e.unlock()
	return err
}

// runWhole is Run without the quick path.
func (ch *channel) runWhole(ctx context.Context, c *engine.Call) error {
	var g gates
	unfit := ch.e.admitCollective(c, &g)
	ch.e.mu.Lock()
	defer ch.e.unlock()
	_, err := ch.startCollective(ctx, c, &g, unfit, false).await()
	return err
}

// Start implements engine.Channel.
func (ch *channel) Start(ctx context.Context, c engine.Call) engine.Future {
	showOrderIfExposed()
	var g gates
	unfit := ch.e.admitCollective(&c, &g)
	ch.e.mu.Lock()
	defer ch.e.unlock()
	return ch.startCollective(ctx, &c, &g, unfit, true).detach()
}

// Exchange implements engine.Channel.
func (ch *channel) Exchange(ctx context.Context, x *engine.Exchange) (engine.Status, error) {
	showOrderIfExposed()
	e := ch.e
	if !isPlain(&x.Recv.Buf) || !isPlain(&x.Send.Buf) {
		return ch.exchangeWhole(ctx, x)
	}
	e.mu.Lock()
	if !ch.isIdle(ctx) {
		e.mu.Unlock()
		return ch.exchangeWhole(ctx, x)
	}
	var err error
	status, f := ch.exchangeQuickly(ctx, x)
	if f != nil {
		status, err = f.await()
	}
	e.unlock()
	return status, err
}

// exchangeWhole is Exchange without the quick path.
func (ch *channel) exchangeWhole(ctx context.Context, x *engine.Exchange) (engine.Status, error) {
	var g gates
	unfit := ch.e.admit(&x.Recv.Buf, &x.Send.Buf, &g)
	ch.e.mu.Lock()
	defer ch.e.unlock()
	return ch.startExchange(ctx, x, &g, unfit, false).await()
}

// StartExchange implements engine.Channel.
func (ch *channel) StartExchange(ctx context.Context, x engine.Exchange) engine.Future {
	showOrderIfExposed()
	var g gates
	unfit := ch.e.admit(&x.Recv.Buf, &x.Send.Buf, &g)
	ch.e.mu.Lock()
	defer ch.e.unlock()
	return ch.startExchange(ctx, &x, &g, unfit, true).detach()
}

// Reject implements engine.Channel.
func (ch *channel) Reject(kind call.Kind, cause error) {
	e := ch.e
	e.mu.Lock()
	defer e.unlock()
	ch.failCall(kind, cause)
	e.record(ch, kind, 0, 0, e.stats.idle, cause)
}

// failCall fails the channel because this side cannot carry out a collective.
func (ch *channel) failCall(kind call.Kind, cause error) {
	ch.giveUp(cause, fmt.Sprintf("failed in %v: %v", kind, cause))
}

func (ch *channel) cancelCall(kind call.Kind, cause error) {
	ch.giveUp(cause, fmt.Sprintf("cancelled its %v: %v", kind, cause))
}

func (e *localEngine) admitCollective(c *engine.Call, g *gates) error {
	if c.Dst.Len > 0 && c.Src.Len > 0 && c.Dst.OnGPU() != c.Src.OnGPU() {
		return fault.Invalidf("one of dst and src is in host memory and the other on a GPU")
	}
	return e.admit(&c.Dst, &c.Src, g)
}

// obstacle returns what keeps any call from starting. A ctx that has ended counts as a
// cancellation. Every call comes here, so it also lets the earlier ones take their places.
func (ch *channel) obstacle(ctx context.Context, kind call.Kind) error {
	ch.takeIn()
	switch {
	case ch.closed:
		return fault.ErrClosed
	case ctx.Err() != nil:
		if !kind.Receives() {
			ch.cancelCall(kind, ctx.Err())
		}
		return ctx.Err()
	}
	return ch.err
}

// gpuFault returns why the GPU can serve no call with these buffers.
func (e *localEngine) gpuFault(dst, src *span.View) error {
	if dst.OnGPU() || src.OnGPU() {
		return e.gpu.Err()
	}
	return nil
}

// startCollective returns the future of c, which may be over already. unfit is what
// admission found wrong with its buffers.
func (ch *channel) startCollective(ctx context.Context, c *engine.Call, g *gates, unfit error, detached bool) *future {
	f := ch.newFuture(ctx, c.Sig.Kind, detached)
	err := ch.obstacle(ctx, f.kind)
	if err == nil {
		if unfit == nil {
			unfit = ch.e.gpuFault(&c.Dst, &c.Src)
		}
		if unfit != nil {
			ch.failCall(f.kind, unfit)
			err = unfit
		}
	}
	if err != nil {
		g.release()
		f.resolve(err)
		return f
	}
	seq, schedule := ch.supervisor.Begin(c)
	r := ch.newCollective(f, c, seq, schedule)
	r.gates = *g
	r.enqueue()
	return f
}

// startExchange is startCollective for tagged messages, whose unfit buffer fails no other call.
func (ch *channel) startExchange(ctx context.Context, x *engine.Exchange, g *gates, unfit error, detached bool) *future {
	f := ch.newFuture(ctx, x.Kind, detached)
	err := cmp.Or(ch.obstacle(ctx, x.Kind), unfit)
	if err == nil {
		err = ch.e.gpuFault(&x.Recv.Buf, &x.Send.Buf)
	}
	if err != nil {
		g.release()
		f.resolve(err)
		return f
	}
	r := ch.newExchange(f, x, exchangeSchedule(x.Kind))
	r.gates = *g
	r.launch()
	return f
}
