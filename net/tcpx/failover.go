package tcpx

import (
	"errors"
	"time"

	"github.com/goccl/goccl/internal/link"
)

// A lane dies when it breaks, or delivers nothing while the control connection
// shows that the peer is running. Each side then tells the other how much of the
// stream it has stored, and the other sends exactly the rest by another lane.

var (
	errClosedByPeer = errors.New("the peer gave it up")
	errStalled      = errors.New("it delivers nothing")
)

// kill closes a lane and reports how far its stream got.
func (l *peerLink) kill(ln *lane) {
	if ln.dead {
		return
	}
	ln.stopPumps()
	l.collect(ln)
	l.shut(ln) // only now, since collecting may give the GPU more fragments to read
	rx := &ln.rx
	// The first incomplete chunk keeps its whole elements. Nothing has come of the others.
	stored := rx.progress - rx.progress%link.ChunkAlign
	for rx.retired != rx.announced {
		l.retireIncoming(ln, stored)
		stored = 0
	}
	l.control.putPosition(recordDead, ln.number, rx.position)
	l.setup.postpone()
}

// stopPumps returns once no pump is using a lane, and none will.
func (ln *lane) stopPumps() {
	ln.fail(errClosedByPeer)
	ln.rx.Lock()
	ln.tx.Lock()
	ln.dead = true
	ln.tx.Unlock()
	ln.rx.Unlock()
}

// shut closes a lane's socket once no pump is using it.
func (l *peerLink) shut(ln *lane) {
	ln.stopPumps()
	l.net.cfg.Crew.Remove(ln)
	if ln.tx.splicer != nil {
		ln.tx.splicer.Close()
		l.net.splicers--
	}
	if ln.devmem != nil {
		l.closeDevmem(ln)
	} else {
		ln.fd.Reset()
	}
}

// onDead queues again all that the peer has not stored of a lane's stream.
func (l *peerLink) onDead(ln *lane, position int64) error {
	tx := &ln.tx
	if position < tx.acked || position > tx.position || ln.buried {
		return errors.New("it reported an impossible end of a lane")
	}
	l.kill(ln)
	ln.buried = true
	var unsent []chunk
	for tx.retired != tx.queued.Load() {
		out := &tx.ring[tx.retired%window]
		stored := out.data.Len - int(min(max(out.end-position, 0), int64(out.data.Len)))
		if stored < out.data.Len {
			unsent = append(unsent, out.from(stored))
		}
		ln.path.inFlight -= out.data.Len
		l.retireChunk(ln, stored)
	}
	for i := len(unsent) - 1; i >= 0; i-- {
		l.queue.PushFront(unsent[i])
	}
	l.succeed(ln)
	return nil
}

// checkStalls kills the lanes on which announced bytes do not come.
func (l *peerLink) checkStalls() {
	l.replaceLanes()
	if l.open == 0 {
		l.lastCheck = time.Time{}
		return
	}
	// A lane is not to blame for a peer that is stopped, so time counts only while the
	// peer is heard. Pings see to that four times within the limit. Nor does a long gap
	// between checks count, in which this rank itself was stopped.
	now, limit := time.Now(), l.net.cfg.StallLimit
	elapsed := min(now.Sub(l.lastCheck), limit/8)
	l.lastCheck = now
	if l.heard {
		l.heard, l.lastHeard = false, now
	}
	if now.Sub(l.lastHeard) > limit/3 {
		return
	}
	for _, ln := range l.lanes {
		if ln == nil || ln.dead {
			continue
		}
		ln.rx.stalled += elapsed
		if ln.rx.pulse.Swap(false) || !ln.canReceive() || ln.devmem.full() {
			ln.rx.stalled = 0
		}
		if ln.rx.stalled > limit {
			// The other lanes of that NIC would only stall in their turn.
			for _, sibling := range ln.path.lanes {
				if sibling == ln || len(l.paths) > 1 {
					sibling.fail(errStalled)
					l.kill(sibling)
				}
			}
		}
	}
}
