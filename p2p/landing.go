package p2p

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// A landing is the place of one incoming chunk. It implements link.Landing.
//
// Bytes for host memory go straight to their target. Bytes for a GPU, and fragments that
// a NIC has put in GPU memory, pass through staging.
type landing struct {
	target  stage.Target // the chunk's part of the receive buffer
	written stage.Target // where the link writes: the target, or the staging slot
	staging stage.Incoming
	revoked atomic.Bool

	request *request // nil if the bytes are to be dropped
	peer    *peer
	index   int  // in peer.landings
	done    bool // the link has let go of it
	arrived int
}

// Land implements link.Sink.
func (p *peer) Land(transfer uint64, offset, nbytes int, form link.Form) (link.Landing, error) {
	e := p.e
	r := e.transfers.find(transfer)
	if r == nil && e.quick.yieldsTo(transfer) {
		return nil, nil
	}
	if r != nil && (r.port.peer != p || !r.fits(offset, nbytes, form)) {
		return nil, errors.New("it sent a chunk that does not fit its transfer")
	}
	l := e.landings.Get()
	if r != nil && (form == link.AsFragments || form == link.AsBytes && r.Buf.OnGPU()) && !e.gpu.Receive(&l.staging, nbytes) {
		e.landings.Put(l)
		// If no slot is waiting for this peer's bytes, its answers may be stuck behind its chunk.
		p.heard = p.heard || !slices.ContainsFunc(p.landings, func(l *landing) bool { return !l.done })
		return nil, nil
	}
	l.request, l.peer, l.index, l.done = r, p, len(p.landings), false
	l.revoked.Store(r == nil) // the chunk of a cancelled transfer
	p.landings = append(p.landings, l)
	if r != nil {
		r.claimed += nbytes
		l.target = r.Sub(offset, nbytes)
		l.written = l.target
		if l.staging.Active() {
			l.written = stage.Target{Buf: l.staging.Host()}
		}
	}
	return l, nil
}

// fits checks a chunk that a peer has announced.
func (r *request) fits(offset, nbytes int, form link.Form) bool {
	switch {
	case nbytes <= 0 || offset < 0 || nbytes > r.size-offset || nbytes > r.size-r.claimed:
		return false
	case offset%link.ChunkAlign != 0 || nbytes%link.ChunkAlign != 0 && offset+nbytes != r.size:
		return false
	case form == link.AsGPUBlock:
		return r.Buf.OnGPU()
	}
	return nbytes <= link.MaxChunk
}

func (l *landing) Direct() span.Span {
	if l.revoked.Load() || l.written.Reduces() {
		return span.Span{}
	}
	return l.written.Buf
}

func (l *landing) Write(offset int, p []byte) {
	if !l.revoked.Load() {
		l.written.Store(offset, p)
	}
}

func (l *landing) Unpack(offset int, src span.Span) device.Ticket {
	r := l.request
	switch {
	case r == nil:
		return 0
	case l.staging.Active():
		r.ticket = max(r.ticket, l.staging.Fragment(&l.target, offset, src))
	default:
		r.ticket = l.peer.e.gpu.UnpackBlock(&l.target, offset, src, r.size)
	}
	return max(r.ticket, l.staging.Gathered)
}

func (l *landing) Done(nbytes int) {
	l.done, l.arrived = true, nbytes
	if l.request != nil {
		l.request.claimed -= l.target.Buf.Len - nbytes
	}
	if nbytes == 0 {
		l.request = nil // the chunk comes again, so the request may end before this landing
	}
	if l.request != nil {
		l.request.arrived += nbytes
	}
	if ticket := l.staging.Gathered; ticket != 0 {
		l.peer.e.gpuWaits.Push(gpuWait{ticket, l})
	} else {
		l.gpuDone()
	}
}

// gpuDone implements gpuWaiter: all of the chunk is in its target or its slot.
func (l *landing) gpuDone() {
	if e := l.peer.e; l.request != nil && l.staging.Active() && l.target.Buf.OnGPU() && e.gpu.TakesTurns() {
		e.landed.Push(l)
	} else {
		l.finish()
	}
}

// finishLanded gives the GPU as many of the waiting chunks as it should have now.
func (e *localEngine) finishLanded() {
	for room := e.gpu.InboundRoom(); room > 0 && e.landed.Len() > 0; {
		l := e.landed.Pop()
		room -= l.arrived
		l.finish()
	}
}

// finish empties the slot, if the chunk is in one, and counts the chunk.
func (l *landing) finish() {
	e, r, nbytes := l.peer.e, l.request, l.arrived
	if r != nil && l.staging.Active() {
		r.ticket = max(r.ticket, l.staging.Finish(&l.target, nbytes))
	}
	l.free()
	if r == nil {
		return
	}
	r.moved += nbytes
	if r.moved >= r.size {
		e.transfers.remove(r)
		r.finish()
	}
}

func (l *landing) free() {
	p := l.peer
	last := p.landings[len(p.landings)-1]
	p.landings[l.index], last.index = last, l.index
	p.landings = p.landings[:len(p.landings)-1]
	l.staging.Release()
	l.target, l.written, l.request = stage.Target{}, stage.Target{}, nil
	p.e.landings.Put(l)
}

// dropLandings frees the landings that a closed link still held.
func (p *peer) dropLandings() {
	for _, l := range slices.Clone(p.landings) {
		if !l.done {
			l.free()
		}
	}
}
