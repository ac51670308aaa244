package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
)

// A pair is the channel of a Conn. It has one peer, which has no other channel, so its
// number on the wire is always zero.
//
// It carries no collectives. So nothing has to stay in step, and a call can fail alone:
// the peer is told of just that call (withdraw.go). And it carries Reads and Writes, which
// this side asks for (ask.go) or serves (service.go).
type pair struct {
	ch   *channel
	port *port
	name string // the peer's, for errors

	// waiting holds the setups of the calls that cannot start yet, the oldest first.
	waiting fifo.List[request]
	asks    askTable
	served  serviceTable
}

// maxBacklog bounds the frames that wait in a link for the peer to read them. A peer that
// keeps to the other limits cannot cause so many.
const maxBacklog = 64 << 20

// addPair makes a peer and its channel. The peer is dialled only on [engine.Control.Dial].
func (e *localEngine) addPair(id int, name string) *pair {
	p, ch := e.addPeer(id), e.newChannel(0)
	pt := ch.port(p)
	pt.index, ch.members = 0, []*port{pt}
	ch.pair = &pair{ch: ch, port: pt, name: name}
	p.pair, p.lastPort, p.unreachable = ch.pair, pt, true
	return ch.pair
}

// pairs returns those that have a peer, and those without one whose calls wait for the GPU.
func (e *localEngine) pairs() (all []*pair) {
	for _, p := range e.peers {
		if p.pair != nil {
			all = append(all, p.pair)
		}
	}
	for r := range e.stalled.All {
		if pr := r.run.ch.pair; pr != nil && pr.port.left != nil && !slices.Contains(all, pr) {
			all = append(all, pr)
		}
	}
	return all
}

// call carries out a Send or Recv or, with an ask, a Read or Write. It takes the engine's lock.
func (pr *pair) call(ctx context.Context, x *engine.Exchange, a *ask) (status engine.Status, err error) {
	ch, e, p := pr.ch, pr.ch.e, pr.port.peer
	showOrder()
	defer showOrder()
	var g gates
	unfit := e.admit(&x.Recv.Buf, &x.Send.Buf, &g)
	e.mu.Lock()
	defer e.unlock()
	if a == nil && x.Kind == call.Recv && pr.port.held > 0 && p.link != nil {
		p.catchUp() // the offer that this Recv would meet may have been withdrawn
	}
	var f *future
	buf := &x.Send.Buf
	if x.Kind == call.Recv {
		buf = &x.Recv.Buf
	}
	switch idle := ch.isIdle(ctx) && !pr.fenced(); {
	case idle && a == nil && isPlain(buf):
		status, f = ch.exchangeQuickly(ctx, x)
	case idle && a != nil && pr.takesQuickly(a, buf.Span):
		f, err = a.carryOutQuickly(ctx, pr, x, buf)
	default:
		f = pr.startCall(ctx, x, a, &g, unfit)
	}
	if f != nil {
		return f.await()
	}
	return status, err
}

// startCall returns the future of a call, which may be over already. unfit is what admission
// found wrong with its buffer.
func (pr *pair) startCall(ctx context.Context, x *engine.Exchange, a *ask, g *gates, unfit error) *future {
	ch, e := pr.ch, pr.ch.e
	f := ch.newFuture(ctx, x.Kind, false)
	err := cmp.Or(ctx.Err(), ch.err, unfit)
	switch {
	case err != nil:
	case e.closing:
		err = errEndpointClosed
	case pr.port.left != nil && (a != nil || x.Kind != call.Recv):
		err = pr.port.left
	default:
		err = e.gpuFault(&x.Recv.Buf, &x.Send.Buf)
	}
	if err != nil {
		g.release()
		f.resolve(err)
		return f
	}
	r := ch.newExchange(f, x, exchangeSchedule(x.Kind))
	r.gates = *g
	if a != nil {
		r.access, a.run = a, r
	}
	pr.start(r)
	return f
}

// start launches a run, now or once it is ready and its turn has come.
func (pr *pair) start(r *run) {
	e := pr.ch.e
	ready := r.gatesPass()
	if ready && pr.takeTurn(r) {
		r.launch()
		return
	}
	r.open++
	r.setup = request{run: r, step: -1}
	switch {
	case !r.setup.begin(&pr.ch.local):
	case ready:
		pr.waiting.Push(&r.setup.queue, &r.setup)
	default:
		e.stall(&r.setup)
	}
}

// gatesPass reports whether the program's own GPU work on the run's memory is over.
func (r *run) gatesPass() bool {
	gpu := r.ch.e.gpu
	if s, ok := r.access.(*service); ok {
		return !slices.ContainsFunc(s.regions, func(region *Region) bool { return region.gate.Shut() && !gpu.Passes(&region.gate) })
	}
	return gpu == nil || gpu.Passes(&r.gates[engine.Src]) && gpu.Passes(&r.gates[engine.Dst])
}

// retryStart reports whether a run no longer waits for the GPU.
func (pr *pair) retryStart(r *run) bool {
	switch {
	case !r.gatesPass():
		return false
	case pr.takeTurn(r):
		r.setup.finish()
	default:
		pr.waiting.Push(&r.setup.queue, &r.setup)
	}
	return true
}

// takeTurn reports whether a new run may start. An ask does not overtake those that wait.
func (pr *pair) takeTurn(r *run) bool {
	_, isAsk := r.access.(*ask)
	return (!isAsk || pr.waiting.Len() == 0) && pr.admits(r)
}

// admits reports whether nothing holds a run back, and then gives an ask its slot.
func (pr *pair) admits(r *run) bool {
	switch a := r.access.(type) {
	case *service:
		return true
	case *ask:
		return pr.port.left != nil || !pr.fenced() && pr.asks.occupy(pr, a)
	}
	return !pr.fenced()
}

// fenced reports whether bytes of a cancelled Write may still land. No call starts meanwhile.
func (pr *pair) fenced() bool { return pr.asks.fences > 0 }

// resume starts the waiting runs that can go now.
func (pr *pair) resume() {
	for setup := pr.waiting.First(); setup != nil && pr.admits(setup.run); setup = pr.waiting.First() {
		setup.finish()
	}
}

// lift ends a fence. The messages that waited for it pass any asks that lack a slot.
func (pr *pair) lift() {
	for _, setup := range slices.Collect(pr.waiting.All) {
		if setup.run.access == nil {
			setup.finish()
		}
	}
}

// onFrame takes the frames that only a pair has.
func (pr *pair) onFrame(h *link.Header, payload []byte) (err error) {
	if pr.ch.err != nil {
		return nil
	}
	switch h.Kind {
	case frameWithdraw:
		pr.onWithdraw(h)
	case frameDecline:
		pr.onDecline(h)
	case frameRead, frameWrite:
		err = pr.onAsk(h, payload)
	case frameProceed:
		err = pr.onProceed(h)
	case frameCancel:
		err = pr.onCancel(h)
	case frameAnswer:
		err = pr.onAnswer(h, payload)
	default:
		err = errUnknownFrame(h)
	}
	if err != nil {
		return err
	}
	return pr.checkBacklog()
}

func (pr *pair) checkBacklog() error {
	if l, ok := pr.port.peer.link.(link.Backlogger); ok && l.Backlog() > maxBacklog {
		return errors.New("it does not read what is sent to it")
	}
	return nil
}

func (pr *pair) aborted(what string) error {
	return fmt.Errorf("%w: %s %s", fault.ErrAborted, pr.name, what)
}

// failGPU fails the runs that use the GPU.
func (pr *pair) failGPU(cause error) {
	for _, r := range slices.Collect(pr.ch.runs.All) {
		if r.buffers[engine.Src].OnGPU() || r.buffers[engine.Dst].OnGPU() {
			r.abandon(cause)
		}
	}
}

// close fails every pending and later call, and stops serving the peer.
func (pr *pair) close(cause error) {
	pr.ch.Fail(cause)
	pr.served.dropIncoming()
}

// end drops the peer, and has the engine forget it. What it sent can still be received.
func (pr *pair) end(cause error) {
	ch, p := pr.ch, pr.port.peer
	if pr.fenced() && !errors.Is(cause, fault.ErrClosed) {
		ch.Fail(cause) // the cancelled Write may still be landing there, so no call may succeed
	}
	pr.served.dropIncoming()
	pr.asks.fences = 0
	pr.port.leave(cause)
	for _, setup := range slices.Collect(ch.local.All) {
		if r := setup.run; r.access != nil || r.future.kind != call.Recv {
			setup.abort(cause)
		}
	}
	pr.resume()
	p.drop(cause)
	delete(ch.e.peers, p.id)
}
