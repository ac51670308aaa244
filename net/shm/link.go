// Package shm links two ranks of one host through rings in shared memory. The
// memory has no name, so /dev/shm does not limit it and a kill leaves nothing
// behind. A Unix socket hands it over, wakes a sleeping reader and reports a death.
//
// Each pair of ranks that talks has two rings. They are the smaller the more ranks
// the host has, so that the host's shared memory grows no faster than its ranks.
//
// Programs get these links from packages comm and p2p, and have nothing to call here.
package shm

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
)

// The kinds of cell. A chunk name is a transfer and an offset, 64 bits each.
type kind uint8

const (
	kindFrame    kind = iota + 1 // head: a p2p header; body: its payload
	kindChunk                    // head: a chunk name; body: the chunk
	kindHostLoan                 // head: a chunk name, its size, its address and a loan number
	kindGPULoan                  // likewise, with a GPU address, or an offset in the outbox or in a list
	kindReturn                   // head: a loan number
	kindGPUAsk                   // head: 1 if the writer has peer access off; body: its GPU
	kindGPUReply                 // head: a verdict
	kindPart                     // body: the start of a later cell's body, which is too long for the ring
	kindGPUShow                  // head: a pattern's seed, the outbox's size and in one process its address; body: otherwise its handle
)

var errBadCell = errors.New("it wrote a malformed cell")

// A peerLink implements link.Link.
type peerLink struct {
	cfg     *link.Config
	peer    link.Peer
	pid     int
	socket  sock.FD
	mapping []byte
	out     writer
	in      reader
	header  link.Header
	hungUp  error
	starved bool // the next cell waits for a staging slot

	unflushed bool // a cell has been stamped, but not followed by ringBell
	fence     atomic.Uint32

	parts []byte // the bodies of the cells of kindPart that have just been read

	backlog backlog
	pieces  fifo.Queue[*link.Piece]
	cut     int // of the first piece, the bytes that have their place in the ring
	loans   loans
	gpu     gpuState

	// The chunks that workers copy into one ring, and out of the other.
	writes, reads *copyQueue
	ahead         reader // after the last of reads

	sent, received int64
}

// Send implements link.Link.
func (l *peerLink) Send(h *link.Header, payload []byte) {
	// Most frames are encoded straight into their cell.
	if l.backlog.empty() && len(payload) <= l.out.maxBody() {
		if c, room := l.out.reserve(len(payload)); c != nil {
			fill(room, payload)
			h.Encode(c.head[:])
			l.out.claim(c, kindFrame, len(payload))
			// The cell's line is with the reader. Only Flush waits for it, so the caller can
			// meanwhile send to others.
			cpu.Publish(&c.stamp, l.out.written)
			l.unflushed = true
			return
		}
	}
	if l.out.isFull() { // as it is for each frame of a sender that runs ahead
		h.Encode(l.backlog.add(kindFrame, payload)[:])
		return
	}
	m := message{kind: kindFrame, body: payload}
	h.Encode(m.head[:])
	l.post(m)
}

func (l *peerLink) publish(c *cell, k kind, length int) {
	l.out.claim(c, k, length)
	l.out.stamp(c)
	l.ringBell()
}

var bell = []byte{0}

func (l *peerLink) ringBell() {
	if l.out.asleep.Load() != 0 && l.out.asleep.Swap(0) != 0 {
		_, _ = l.socket.Write(bell) // a broken socket shows when it is read
	}
}

// Put implements link.Link.
func (l *peerLink) Put(p *link.Piece) {
	l.pieces.Push(p)
}

// Poll implements link.Link. Unless thorough, it takes one cell at a time, so that
// the peer's next message waits in the ring for its receive and is not copied aside.
func (l *peerLink) Poll(s link.Sink, thorough bool) (moved bool, err error) {
	if !l.backlog.empty() {
		moved = l.writeBacklog()
	}
	for before := l.out.position; l.backlog.empty() && l.pieces.Len() > 0 && l.writeChunk(); {
		moved = true
		if l.out.position != before && l.writes.len() == 0 {
			break // it has made a copy itself, and the peer's cells must not wait for many
		}
	}
	if l.writes.len() > 0 {
		moved = l.writes.tend() || moved
		moved = l.deliverWritten() || moved
	}
	if l.gpu.reading.Len() > 0 {
		moved = l.finishGPUReads() || moved
	}
	if thorough && l.hungUp == nil {
		var bells [64]byte
		_, l.hungUp = l.socket.Read(bells[:])
		moved = l.deliverWritten() || moved
	}
	for taken := 0; l.in.ready(); taken++ {
		c, k, body := l.in.peek()
		if taken == len(l.in.cells) || taken > 0 && !thorough && k != kindGPULoan {
			return true, nil
		}
		if l.reads.len() > 0 || k == kindChunk && l.cfg.Crew != nil {
			from := l.in.read
			l.starved = false
			tended, err := l.tendReads(s)
			if err != nil || l.in.read != from || l.workersHaveNext() {
				return moved || tended, err
			}
		}
		if l.writes.len() > 0 {
			moved = l.deliverWritten() || moved
		}
		ok := true
		if k == kindFrame && len(l.parts) == 0 { // the commonest cell saves a call
			if len(body) > nearSize {
				cpu.Prefetch(&body[nearSize]) // it comes while the engine finds its place
			}
			l.header.Decode(c.head[:])
			err = s.Frame(&l.header, body)
		} else {
			ok, err = l.onCell(s, c, k, body)
		}
		l.starved = !ok
		if !ok || err != nil {
			return moved, err
		}
		moved = true
		l.skip(body)
		if !thorough && k != kindGPULoan {
			return true, nil
		}
	}
	return moved, l.hungUp
}

func (l *peerLink) skip(body []byte) {
	if l.in.skip(body) {
		l.ringBell() // the peer may be waiting for room
	}
}

// onCell reports false if the cell has to wait for room.
func (l *peerLink) onCell(s link.Sink, c *cell, k kind, body []byte) (bool, error) {
	if k == kindPart || len(l.parts) > 0 {
		if len(l.parts)+len(body) > link.MaxPayload {
			return false, errBadCell
		}
		l.parts = append(l.parts, body...)
		if k == kindPart {
			return true, nil
		}
		body, l.parts = l.parts, l.parts[:0]
	}
	switch k {
	case kindFrame:
		l.header.Decode(c.head[:])
		return true, s.Frame(&l.header, body)
	case kindChunk:
		return l.onChunk(s, c, body)
	case kindHostLoan:
		return l.onHostLoan(s, decodeLoan(c))
	case kindGPULoan:
		return l.onGPULoan(s, decodeLoan(c))
	case kindReturn:
		return true, l.onReturn(le.Uint32(c.head[:]))
	case kindGPUAsk:
		return true, l.onGPUAsk(c.head[0] == 1, body)
	case kindGPUReply:
		return true, l.onGPUReply(verdict(c.head[0]))
	case kindGPUShow:
		return true, l.onGPUShow(c, body)
	}
	return false, errBadCell
}

func (l *peerLink) landed(landing link.Landing, nbytes int) {
	l.received += int64(nbytes)
	landing.Done(nbytes)
}

// Flush implements link.Link. It wakes the reader, if that sleeps.
func (l *peerLink) Flush() {
	if l.unflushed {
		l.unflushed = false
		l.fence.Store(0) // or the look at the reader's flag could overtake the stamp
		l.in.prefetch()  // the peer may have sent at the same time
		l.ringBell()
	}
}

// Busy implements link.Link.
func (l *peerLink) Busy() bool {
	return !l.backlog.empty() || l.pieces.Len() > 0 || l.loans.open > 0 || l.gpu.reading.Len() > 0 || l.copying()
}

func (l *peerLink) copying() bool { return l.writes.len() > 0 || l.reads.len() > 0 }

// Watch implements link.Link.
func (l *peerLink) Watch(w *sock.Watcher) bool {
	l.in.asleep.Store(1)
	w.Add(l.socket, true, false)
	// The peer looks at the flag after each step, so whatever it did earlier shows now.
	if l.in.ready() && !l.starved || l.copying() {
		return false
	}
	if l.backlog.empty() && (l.pieces.Len() == 0 || l.loans.open == maxLoans) {
		return true
	}
	c, _ := l.out.reserve(l.out.maxBody())
	return c == nil
}

// Stats implements link.Link.
func (l *peerLink) Stats() link.Stats {
	return link.Stats{Transport: "shm", Sent: l.sent, Received: l.received}
}

// Close implements link.Link.
func (l *peerLink) Close() {
	l.writes.close()
	l.reads.close()
	for i := range l.out.valid {
		l.out.valid[i].Store(0)
	}
	l.withdrawLists()
	l.closeSocket()
	_ = unix.Munmap(l.mapping)
}
