package shm

import (
	"runtime"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/reduce"
)

// A piece that is not lent goes through the ring in chunks. A side with spare cores has its
// workers copy several at once. Neither side knows whether the other does: cells are still
// read, and their room freed, in order.

const (
	// leastForWorkers is the chunk below which handing it over costs too much of its time.
	leastForWorkers = 16 << 10
	// leastShared is likewise for a transfer. One that fits the ring is cut into shortChunks, so that more workers have one.
	leastShared, shortChunk = 128 << 10, 32 << 10
)

// writeChunk sends the next part of the first piece, if there is room.
func (l *peerLink) writeChunk() bool {
	p := *l.pieces.At(0)
	left := p.Data.Len - l.cut
	switch {
	case p.Revoked():
		l.advance(p, left)
		p.Deliver(left)
		return true
	case l.lends(p):
		return l.lend(p)
	}
	size := min(left, l.out.chunkSize())
	shared := l.cfg.Crew != nil && p.Total >= leastShared
	if shared && p.Total <= len(l.out.data) {
		size = min(size, shortChunk)
	}
	c, room := l.out.reserve(size)
	if c == nil || l.writes.len() == maxCopies {
		return false
	}
	from := p.Data.Sub(l.cut, size)
	le.PutUint64(c.head[:], p.Transfer)
	le.PutUint64(c.head[8:], uint64(p.Offset+l.cut))
	l.sent += int64(size)
	l.advance(p, size)
	if !shared || size < leastForWorkers {
		from.Gather(room, reduce.Copy)
		l.publish(c, kindChunk, size)
		p.Deliver(size)
		return true
	}
	if l.writes == nil {
		l.writes = newCopyQueue(l.cfg.Crew)
	}
	work := l.writes.next()
	work.body, work.cell, work.piece, work.from, work.stamp = room, l.out.written, p, from, &c.stamp
	l.out.claim(c, kindChunk, size)
	l.writes.push()
	return true
}

// advance passes over so many bytes of the first piece.
func (l *peerLink) advance(p *link.Piece, nbytes int) {
	l.cut += nbytes
	if l.cut == p.Data.Len {
		l.pieces.Pop()
		l.cut = 0
	}
}

// deliverWritten delivers every chunk that the peer can have read. That must come before whatever
// the peer says next, or a Send that it has received would fail when it closes.
func (l *peerLink) deliverWritten() (moved bool) {
	for q := l.writes; q.len() > 0 && q.first().copied.Load(); moved = true {
		for !q.first().done.Load() {
			runtime.Gosched() // its worker has one store to go
		}
		p, size := q.first().piece, len(q.first().body)
		q.retire()
		l.ringBell()
		p.Deliver(size)
	}
	return moved
}

func land(s link.Sink, c *cell, body []byte) (link.Landing, error) {
	return s.Land(le.Uint64(c.head[:]), int(le.Uint64(c.head[8:])), len(body), link.AsBytes)
}

func (l *peerLink) onChunk(s link.Sink, c *cell, body []byte) (bool, error) {
	landing, err := land(s, c, body)
	if landing == nil {
		return false, err
	}
	landing.Write(0, body)
	l.landed(landing, len(body))
	return true, nil
}
