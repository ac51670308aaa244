package tcpx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/net/tcpx/internal/devmem"
)

// This file is the data path of devmem TCP. A received fragment passes four steps:
//
//  1. A pump reads the socket, and puts the fragment in the lane's inbox.
//  2. The Link empties the inbox, and queues the fragment for the GPU.
//  3. The Link sees that the GPU has read it, and marks it as spent.
//  4. A pump gives its page back to the NIC.
//
// The system calls are in the first and last, which any worker may do. The other two
// use the GPU's queue, and so need the engine's lock.

// A devmemLane is a lane's way between the NIC and GPU memory. A nil one has none.
type devmemLane struct {
	state    *devmemState
	bounce   uintptr
	receiver *devmem.Receiver // nil if the lane only sends
	sender   *devmem.Sender   // nil if it only receives

	// A pump uses these, under the lane's lock for receiving.
	frags     [512]devmem.Fragment
	releasing []devmem.Fragment

	// The pumps and the Link hand these to each other.
	mu    sync.Mutex
	inbox inbox
	spent []devmem.Fragment

	// The Link uses these.
	emptying          inbox
	held              fifo.Queue[devmem.Fragment] // until the GPU has read them
	batches           fifo.Queue[batch]
	counted           bool  // in peerLink.open, because the lane holds pages
	queued, completed int64 // bytes to send from GPU memory, and those that the kernel has let go of
}

// An inbox holds what has been read of the few chunks that have a landing.
type inbox struct {
	arrivals []arrival
	host     []byte // the bytes of the fragments that are not in GPU memory, in order
}

// An arrival is a fragment with its place.
type arrival struct {
	devmem.Fragment
	landing link.Landing
	at      int // in the chunk
}

// A batch is the held fragments that one Ticket covers.
type batch struct {
	count  int
	ticket device.Ticket
}

func (d *devmemLane) receives() bool { return d != nil && d.receiver != nil }

func (d *devmemLane) sends() bool { return d != nil && d.sender != nil }

func (d *devmemLane) full() bool { return d.receives() && d.receiver.Room() == 0 }

func (d *devmemLane) awaitsCompletions() bool { return d != nil && d.completed < d.queued }

// awaitsPoll reports whether workers have left something for the Link to do.
func (d *devmemLane) awaitsPoll() bool {
	if !d.receives() {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.inbox.arrivals) > 0 || len(d.spent) > 0
}

func (d *devmemLane) send(data span.Span) (int, error) {
	n, err := d.sender.Send(int(data.Addr-d.state.outbox.Addr), data.Len)
	if errors.Is(err, devmem.ErrAgain) {
		return 0, nil
	}
	return n, err
}

// receive reads up to len(linear) bytes of a chunk, from offset, into the inbox.
func (d *devmemLane) receive(landing link.Landing, offset int, linear []byte) (int, error) {
	if err := d.release(); err != nil {
		return 0, err
	}
	n, frags, err := d.receiver.Recv(linear, d.frags[:0])
	if errors.Is(err, devmem.ErrAgain) || errors.Is(err, devmem.ErrTokenLimit) {
		return 0, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range frags {
		d.inbox.arrivals = append(d.inbox.arrivals, arrival{f, landing, offset})
		if !f.InDmabuf {
			d.inbox.host = append(d.inbox.host, linear[f.Offset:][:f.Len]...)
		}
		offset += f.Len
	}
	return n, err
}

// emptyInbox stores what the pumps have read. It must come before their chunks are collected.
func (l *peerLink) emptyInbox(ln *lane) (moved bool) {
	d := ln.devmem
	if !d.receives() {
		return false
	}
	d.mu.Lock()
	d.inbox, d.emptying = d.emptying, d.inbox
	d.mu.Unlock()

	var b batch
	arrivals, host := d.emptying.arrivals, d.emptying.host
	for _, a := range arrivals {
		if !a.InDmabuf {
			a.landing.Write(a.at, host[:a.Len])
			host = host[a.Len:]
			continue
		}
		b.ticket = max(b.ticket, a.landing.Unpack(a.at, span.Span{Addr: d.bounce + uintptr(a.Offset), Len: a.Len}))
		b.count++
		d.held.Push(a.Fragment)
		ln.stats.IntoGPU += int64(a.Len)
	}
	if b.count > 0 {
		d.batches.Push(b)
		l.countHeld(ln, d.receiver.Held())
	}
	clear(arrivals)
	d.emptying = inbox{arrivals[:0], d.emptying.host[:0]}
	return len(arrivals) > 0
}

// markSpent passes on the fragments that the GPU has read.
func (d *devmemLane) markSpent() (moved bool) {
	for d.batches.Len() > 0 && d.state.gpu.Done(d.batches.At(0).ticket) {
		d.mu.Lock()
		for range d.batches.Pop().count {
			d.spent = append(d.spent, d.held.Pop())
		}
		d.mu.Unlock()
		moved = true
	}
	return moved
}

// release gives the spent fragments back. It needs the lane's lock for receiving.
func (d *devmemLane) release() error {
	d.mu.Lock()
	d.spent, d.releasing = d.releasing[:0], d.spent
	d.mu.Unlock()
	if len(d.releasing) == 0 {
		return nil
	}
	return d.receiver.Release(d.releasing)
}

// countHeld keeps the Link busy for as long as a lane holds pages.
func (l *peerLink) countHeld(ln *lane, tokens int64) {
	d := ln.devmem
	switch {
	case tokens > 0 && !d.counted:
		l.open++
	case tokens == 0 && d.counted:
		l.open--
	}
	d.counted, ln.stats.TokensHeld = tokens > 0, tokens
}

// pollDevmem does the Link's steps for a lane, and reads the completions of its sends.
// It never waits for a worker.
func (l *peerLink) pollDevmem(ln *lane) (moved bool) {
	d := ln.devmem
	var rxErr, txErr error
	if d.receives() {
		moved = l.emptyInbox(ln)
		moved = d.markSpent() || moved
		workerWillRelease := l.net.cfg.Crew.Working() && ln.canReceive() // as it does before each read
		if !workerWillRelease && ln.rx.TryLock() {
			rxErr = d.release()
			ln.rx.Unlock()
		}
		l.countHeld(ln, d.receiver.Held())
	}
	if d.awaitsCompletions() && ln.tx.TryLock() {
		d.completed, txErr = d.sender.Reap()
		ln.tx.Unlock()
		moved = l.retireOutgoing(ln) || moved
	}
	if err := cmp.Or(rxErr, txErr); err != nil {
		ln.fail(err)
	}
	return moved
}

// closeDevmem closes a lane once the GPU has read its fragments, since closing frees them.
func (l *peerLink) closeDevmem(ln *lane) {
	d := ln.devmem
	l.countHeld(ln, 0)
	ln.fd.Abort() // now, since what it has not sent lies in memory that is about to be used again
	d.state.gpu.Later(d.state.closer(d.receiver, ln.fd.Reset))
}

// judgeLanes looks at what a round of dialling has left without devmem. Unless devmem
// is required, lanes on NICs that are not bound are no fault beside one that is.
func (l *peerLink) judgeLanes() {
	d := l.net.devmem
	if d == nil {
		return
	}
	var refusal error
	bound := false
	for _, ln := range l.lanes {
		if ln != nil {
			refusal = cmp.Or(refusal, ln.refusal)
			_, onBoundNIC := d.bindingOf(ln.stats.NIC)
			bound = bound || onBoundNIC
		}
	}
	if refusal == nil && !bound {
		refusal = fmt.Errorf("no data connection to peer %v uses %s, to which the GPU is bound",
			l.peer.Label(), strings.Join(slices.Sorted(maps.Keys(d.nics)), " or "))
	}
	l.setup.unmet = d.fallBack(refusal)
	l.enforceDevmem()
}

// enforceDevmem fails this side's calls if devmem is required and the Link lacks it.
// The Link itself works and the peer is well, so that is no error of Poll.
func (l *peerLink) enforceDevmem() {
	if l.setup.unmet != nil {
		l.net.devmem.gpu.Fail(l.setup.unmet)
	}
}

// GPUPath implements link.GPULink. One lane that sends from GPU memory is enough: such
// chunks pass over the others.
func (l *peerLink) GPUPath(bool) link.GPUPath {
	if l.net.devmem == nil || l.peer.SameHost {
		return link.ViaPinned
	}
	if !l.wantLanes() || l.setup.unmet != nil {
		l.enforceDevmem()
		return link.Undecided
	}
	for _, ln := range l.lanes {
		if ln != nil && !ln.dead && ln.devmem.sends() {
			return link.ViaOutbox
		}
	}
	return link.ViaPinned
}

// fetchFront takes GPU memory off the front of the queue when the last lane that could
// send it has died, and queues a copy in host memory once the GPU has made that.
func (l *peerLink) fetchFront() (started bool, err error) {
	c := l.take(min(l.queue.At(0).data.Len, maxChunk))
	l.open++
	requeue := func(host []byte) {
		if host != nil {
			c.data = span.Of(host)
		}
		l.open--
		l.queue.PushFront(c)
	}
	started, err = l.net.devmem.gpu.Fetch(c.data, requeue)
	if !started {
		requeue(nil)
	}
	return started, err
}
