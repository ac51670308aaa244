package p2p

import (
	"errors"
	"slices"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
)

// A channel implements engine.Channel in call.go, and engine.ChannelControl here and
// in waits.go.
type channel struct {
	e          *localEngine
	id         uint64
	supervisor engine.Supervisor // nil until the channel is open, and for a pair
	pair       *pair             // nil unless the channel is a Conn's

	ports   []*port // all that exist
	members []*port // by index, once the channel is open
	self    int     // this engine's index
	leavers int     // members that have left

	err    error
	closed bool

	runs    fifo.List[run]   // pending, the oldest first
	running int              // collectives that advance
	queued  fifo.Queue[*run] // collectives that wait their turn
	sharing sharing
	streams streams

	local     fifo.List[request] // live requests that involve no peer
	anySource fifo.List[request] // and those that do not know their peer yet
	matcher
}

// A port is what one channel has to do with one peer.
type port struct {
	ch    *channel
	peer  *peer
	index int   // in the channel, or -1
	left  error // why the peer takes no more part
	vote  vote  // on the channel's arena

	// live holds the unfinished requests by class, the oldest first.
	live [2]fifo.List[request]

	// Sends are announced in order. So while one is blocked on the GPU, the later ones
	// stay behind it.
	blocked *request
	behind  fifo.List[request]

	offers int // of this side's Sends, unanswered
	held   int // of the peer's Sends, unanswered
}

func (e *localEngine) newChannel(id uint64) *channel {
	ch := &channel{e: e, id: id}
	ch.sharing.ch = ch
	return ch
}

func (e *localEngine) channel(id uint64) *channel {
	ch := e.channels[id]
	if ch == nil {
		ch = e.newChannel(id)
		e.channels[id] = ch
	}
	return ch
}

func (ch *channel) isOpen() bool { return ch.supervisor != nil }

// port returns the channel's port to a peer, which it makes if need be.
func (ch *channel) port(p *peer) *port {
	pt := p.ports[ch.id]
	if pt == nil {
		pt = &port{ch: ch, peer: p, index: -1}
		p.ports[ch.id] = pt
		ch.ports = append(ch.ports, pt)
	}
	return pt
}

// name returns the peer's name for an error.
func (pt *port) name() string {
	if pt.ch.pair != nil {
		return pt.ch.pair.name
	}
	return pt.ch.supervisor.Name(pt.index)
}

// portOf returns the port that a frame is for, or nil if its channel has failed or closed.
func (p *peer) portOf(h *link.Header) (*port, error) {
	pt := p.lastPort
	if pt == nil || pt.ch.id != h.Channel {
		e := p.e
		if p.pair != nil {
			return nil, errors.New("it sent to a channel that a Conn does not have")
		}
		if e.channels[h.Channel] == nil && e.cfg.Owner.Closed(e.control(), p.id, h.Channel) {
			return nil, nil
		}
		pt = e.channel(h.Channel).port(p)
		p.lastPort = pt
	}
	switch {
	case pt.ch.err != nil:
		return nil, nil
	case pt.index < 0 && pt.ch.isOpen():
		return nil, errors.New("it sent to a channel of which it is no member")
	}
	return pt, nil
}

// Open implements engine.ChannelControl.
func (ch *channel) Open(peers []int, s engine.Supervisor) engine.Channel {
	ch.supervisor = s
	ch.members = make([]*port, len(peers))
	for index, id := range peers {
		pt := ch.port(ch.e.peers[id])
		pt.index, ch.members[index] = index, pt
		if id == ch.e.cfg.Self {
			ch.self = index
		}
		if pt.left != nil {
			ch.leavers++
		}
	}
	for _, pt := range ch.members {
		if pt.peer.gone != nil {
			pt.peerGone()
		}
	}
	ch.reviewArrivals()
	return ch
}

// Err implements engine.ChannelControl.
func (ch *channel) Err() error { return ch.err }

// Fail implements engine.ChannelControl.
func (ch *channel) Fail(cause error) {
	if ch.err != nil {
		return
	}
	ch.err = cause
	ch.sharing.stop()
	abortAll(&ch.local, cause)
	abortAll(&ch.anySource, cause)
	for _, pt := range ch.ports {
		abortAll(&pt.live[classCollective], cause)
		abortAll(&pt.live[classTagged], cause)
	}
	ch.dropArrivals()
	ch.failStreams()
}

func abortAll(live *fifo.List[request], cause error) {
	for live.Len() > 0 {
		live.First().abort(cause)
	}
}

// giveUp fails the channel for a reason of this side's, and has the peers told.
func (ch *channel) giveUp(cause error, text string) {
	ch.failAndTell(engine.Failure{Cause: cause, Peer: ch.e.cfg.Self, Text: text})
}

func (ch *channel) failAndTell(f engine.Failure) {
	if ch.err == nil {
		ch.Fail(f.Cause)
		ch.supervisor.Failed(f)
	}
}

// Close implements engine.ChannelControl.
func (ch *channel) Close() {
	ch.closed = true
	ch.Fail(fault.ErrClosed)
	for _, pt := range ch.ports {
		delete(pt.peer.ports, ch.id)
		pt.peer.lastPort = nil
	}
	delete(ch.e.channels, ch.id)
}

// Leave implements engine.ChannelControl.
func (ch *channel) Leave(peer int, cause error) { ch.port(ch.e.peers[peer]).leave(cause) }

// Left implements engine.ChannelControl.
func (ch *channel) Left(peer int) error {
	if pt := ch.e.peers[peer].ports[ch.id]; pt != nil {
		return pt.left
	}
	return nil
}

func (pt *port) peerGone() {
	switch cause := pt.peer.gone; {
	case errors.Is(cause, fault.ErrClosed):
		pt.leave(cause)
	case pt.left == nil && pt.index >= 0:
		pt.ch.Fail(cause)
	}
}

// leave ends the requests that a peer which has closed the channel can no longer serve.
func (pt *port) leave(cause error) {
	ch := pt.ch
	if pt.left != nil {
		return
	}
	pt.left = cause
	if pt.index < 0 {
		return
	}
	ch.leavers++
	for class := range pt.live {
		for _, r := range slices.Collect(pt.live[class].All) {
			if !r.arrivedWhole() {
				r.strand()
			}
		}
	}
	if ch.deserted() {
		abortAll(&ch.anySource, cause)
	}
}

// deserted reports whether all other members have left.
func (ch *channel) deserted() bool { return len(ch.members) > 1 && ch.leavers >= len(ch.members)-1 }
