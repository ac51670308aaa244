package tcpx

import (
	"errors"
	"net/netip"
	"time"

	"github.com/goccl/goccl/internal/link"
)

const (
	// minChunk keeps announcements cheap beside the bytes that they announce.
	minChunk = 16 << 10
	// pageSize divides the size of all chunks of a piece but the last.
	pageSize = 4 << 10
	// inlineWindow bounds what the control stream holds of chunks, when no lane works.
	inlineWindow = 4 << 20
	// spreadChunk is the least to which a transfer is cut just to use more lanes.
	spreadChunk = 128 << 10
	// longTurn is how much of a transfer a lane takes in a row when one thread moves
	// all bytes within one host. Nothing is parallel there, and a socket that was
	// just used is 40% faster.
	longTurn = 4 << 20
	// chunkTime is how long a chunk takes on a slow path, which bounds how unevenly
	// the paths finish.
	chunkTime = time.Millisecond
	// queueTime is how much work a path gets beyond its round trip. More would
	// only sit in socket buffers, where it can no longer go another way.
	queueTime = 8 * time.Millisecond
	// rateMemory is about the busy time over which a rate is measured.
	rateMemory = 100 * time.Millisecond
)

// A path is a pair of NICs. Its lanes share one wire, and so one rate.
type path struct {
	local, remote netip.Addr
	lanes         []*lane
	turn          int

	inFlight  int
	bytes     float64       // acknowledged while busy
	busy      time.Duration // with bytes in flight
	since     time.Time
	roundTrip time.Duration // the quickest that a chunk was acknowledged
}

func newPath(local, remote netip.Addr) *path {
	// A low first guess costs a few round trips. A high one could bury a slow NIC.
	return &path{local: local, remote: remote, bytes: 25e3, busy: time.Millisecond}
}

// reconsider gives a path that has long been passed over a new first guess. One
// hiccup could otherwise keep it idle for ever, and so never measured again.
func (p *path) reconsider(now time.Time) {
	if p.inFlight == 0 && now.Sub(p.since) > 10*rateMemory {
		if fresh := newPath(p.local, p.remote); p.carries(time.Second) < fresh.carries(time.Second) {
			p.bytes, p.busy = fresh.bytes, fresh.busy
		}
	}
}

// carries returns the bytes that the path moves in the time d.
func (p *path) carries(d time.Duration) int { return int(p.bytes * float64(d) / float64(p.busy)) }

// account notes the bytes that were just queued or acknowledged, and keeps the rate recent.
func (p *path) account(now time.Time, queued, acked int) {
	if p.inFlight > 0 {
		p.busy += now.Sub(p.since)
	}
	p.since = now
	p.inFlight += queued - acked
	p.bytes += float64(acked)
	for p.busy > rateMemory {
		p.busy /= 2
		p.bytes = max(p.bytes/2, minChunk)
	}
}

// next returns the lane whose turn it is, skipping those that cannot take c. If it
// returns none, usable says whether that is only because they are full.
func (p *path) next(c *chunk) (ln *lane, usable bool) {
	for i := range p.lanes {
		ln := p.lanes[(p.turn+i)%len(p.lanes)]
		if ln.dead || c.data.OnGPU() && !ln.devmem.sends() {
			continue
		}
		usable = true
		if ln.tx.queued.Load()-ln.tx.retired < window {
			return ln, true
		}
	}
	return nil, usable
}

// pick returns the lane and size for the start of c: on the path that would finish
// it first. The lane is nil if that path is full. If no lane works, usable is false.
func (l *peerLink) pick(c *chunk) (best *lane, size int, usable bool) {
	most := min(max(c.piece.Total/len(l.lanes), spreadChunk), maxChunk)
	if l.peer.SameHost && l.net.cfg.Crew == nil && len(l.paths) > 0 {
		most, l.paths[0].turn = maxChunk, c.offset/longTurn
	}
	var soonest float64
	for _, p := range l.paths {
		ln, works := p.next(c)
		if !works {
			continue
		}
		n, limit := most, window*len(p.lanes)*maxChunk
		if len(l.paths) > 1 {
			n = min(max(p.carries(chunkTime), minChunk), most)
			limit = max(p.carries(queueTime+2*p.roundTrip), 2*n)
		} else if l.peer.SameHost {
			limit = l.net.localFlight()
		}
		n -= n % pageSize
		if c.data.Len <= min(n+n/4, maxChunk) { // leave no small rest
			n = c.data.Len
		}
		if finish := float64(p.inFlight+n) * float64(p.busy) / p.bytes; !usable || finish < soonest {
			best, size, soonest, usable = ln, n, finish, true
			if p.inFlight >= limit {
				best = nil
			}
		}
	}
	return best, size, usable
}

// assign gives queued chunks to lanes while they have room.
func (l *peerLink) assign() (moved bool, err error) {
	if !l.wantLanes() {
		return false, nil
	}
	for i := 0; len(l.paths) > 1 && i < len(l.paths); i++ {
		l.paths[i].reconsider(time.Now())
	}
	for ; l.queue.Len() > 0; moved = true {
		c := l.queue.At(0)
		if c.piece.Revoked() {
			dropped := l.queue.Pop()
			dropped.piece.Deliver(dropped.data.Len)
			continue
		}
		switch ln, size, usable := l.pick(c); {
		case ln != nil:
			l.enqueue(ln, l.take(size))
		case usable || l.control.pending() > maxBody || l.control.kept() > inlineWindow:
			return moved, nil
		case c.data.OnGPU():
			if started, err := l.fetchFront(); !started {
				return moved, err
			}
		default:
			l.sendInline(l.take(min(c.data.Len, link.MaxPayload)))
		}
	}
	return moved, nil
}

// take cuts size bytes off the front of the queue.
func (l *peerLink) take(size int) chunk {
	front := l.queue.At(0)
	if size == front.data.Len {
		return l.queue.Pop()
	}
	c := chunk{front.piece, front.offset, front.data.Sub(0, size)}
	*front = front.from(size)
	return c
}

func (c *chunk) encodeName(b []byte) {
	le.PutUint64(b, c.piece.Transfer)
	le.PutUint64(b[8:], uint64(c.offset))
}

func (l *peerLink) enqueue(ln *lane, c chunk) {
	body := l.control.begin(recordChunk, ln.number, chunkNameSize+4, chunkNameSize+4)
	c.encodeName(body)
	le.PutUint32(body[chunkNameSize:], uint32(c.data.Len))

	tx, now := &ln.tx, time.Now()
	tx.position += int64(c.data.Len)
	out := outgoing{chunk: c, end: tx.position, queued: now}
	if c.data.OnGPU() {
		ln.devmem.queued += int64(c.data.Len)
		out.gpuEnd = ln.devmem.queued
	} else if c.piece.Private && tx.sealer == nil {
		out.splicer = l.net.splicerFor(ln)
	}
	tx.ring[tx.queued.Load()%window] = out
	tx.queued.Add(1)
	ln.path.account(now, c.data.Len, 0)
	ln.path.turn++
	l.open++
	l.assigned = true
}

func (l *peerLink) sendInline(c chunk) {
	c.encodeName(l.control.begin(recordInline, 0, chunkNameSize, chunkNameSize+c.data.Len))
	for _, run := range c.data.Runs {
		l.control.finish(run.Bytes())
	}
	l.sent += int64(c.data.Len)
	c.piece.Deliver(c.data.Len)
}

func (l *peerLink) onAck(ln *lane, position int64) error {
	if position < ln.tx.acked || position > ln.tx.position || ln.buried {
		return errors.New("it acknowledged bytes that were not sent")
	}
	for i := ln.tx.retired; i != ln.tx.queued.Load(); i++ {
		// A devmem chunk is held beyond this, until the kernel has let go of it.
		if out := &ln.tx.ring[i%window]; ln.tx.acked < out.end && out.end <= position {
			out.piece.Stored += out.data.Len
		}
	}
	ln.tx.acked = position
	l.retireOutgoing(ln)
	return nil
}

// retireOutgoing lets go of the chunks that the peer has stored.
func (l *peerLink) retireOutgoing(ln *lane) (moved bool) {
	tx := &ln.tx
	if out := &tx.ring[tx.retired%window]; tx.retired == tx.queued.Load() || out.end > tx.acked {
		return false
	}
	if tx.written.Load() != tx.queued.Load() && tx.ring[tx.written.Load()%window].end <= tx.acked {
		// The acknowledgement has overtaken the worker whose write it answers.
		tx.Lock()
		tx.Unlock() //nolint:staticcheck // only waits for that worker
	}
	for now := time.Now(); tx.retired != tx.written.Load(); moved = true {
		out := &tx.ring[tx.retired%window]
		if out.end > tx.acked || out.gpuEnd > 0 && out.gpuEnd > ln.devmem.completed && !ln.dead {
			break
		}
		p := ln.path
		if took := now.Sub(out.queued); p.roundTrip == 0 || took < p.roundTrip {
			p.roundTrip = took
		}
		p.account(now, 0, out.data.Len)
		l.retireChunk(ln, out.data.Len)
	}
	return moved
}

// retireChunk removes the oldest outgoing chunk, of which the peer has stored nbytes.
func (l *peerLink) retireChunk(ln *lane, nbytes int) {
	out := &ln.tx.ring[ln.tx.retired%window]
	piece := out.piece
	ln.stats.Sent += int64(nbytes)
	if out.gpuEnd > 0 {
		ln.stats.FromGPU += int64(nbytes)
	}
	*out = outgoing{}
	ln.tx.retired++
	l.open--
	piece.Deliver(nbytes)
}
