package p2p

import (
	"slices"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
)

// A peer is another engine, or this one. It is the Sink of its link.
//
// A peer starts with no link, gets one when either side dials, and loses it for good.
// The engine's owner then decides what that means, and drops the peer.
type peer struct {
	e      *localEngine
	id     int
	reach  engine.Peer
	nearby bool // is reached through shared memory
	turn   turn // has a lock of its own

	link        link.Link
	dial        *dial   // under way
	unreachable bool    // a dial has failed, so only the owner starts another
	backlog     []frame // sent before the link existed
	owed        bool    // the backlog holds something that Close waits for
	spent       bool    // its link has ended
	gone        error   // why the owner has dropped it
	heard       bool

	pending int // requests that depend on it
	hot     bool
	dirty   bool

	ports    map[uint64]*port // by channel
	lastPort *port
	pair     *pair // if the peer is a Conn's

	flow     flow
	granted  fifo.List[request] // sends that are not yet cut into pieces
	pieces   []*piece
	landings []*landing

	sent, received int64      // bytes in eager messages
	lastStats      link.Stats // of the link that has ended
}

func (e *localEngine) addPeer(id int) *peer {
	p := &peer{e: e, id: id, ports: make(map[uint64]*port)}
	p.flow.credit = [2]int{eagerWindow, eagerWindow}
	e.peers[id] = p
	return p
}

// send sends a frame, dialling first if need be. Close waits for a vital one.
func (p *peer) send(h *link.Header, payload []byte, vital bool) {
	switch {
	case p.gone != nil || p.spent:
	case p.link != nil:
		p.e.header = *h // or h would move to the heap
		p.link.Send(&p.e.header, payload)
		p.touch()
	default:
		p.backlog = append(p.backlog, frame{*h, slices.Clone(payload)})
		p.owed = p.owed || vital
		p.startDialling()
	}
}

// touch has the link flushed and polled.
func (p *peer) touch() {
	p.flushLater()
	p.heat()
}

func (p *peer) flushLater() {
	if !p.dirty {
		p.dirty = true
		p.e.dirty = append(p.e.dirty, p)
	}
}

// heat has the link polled in every round, until it has nothing to do.
func (p *peer) heat() {
	if !p.hot {
		p.hot = true
		p.e.hot = append(p.e.hot, p)
	}
}

// need notes that a request waits for the peer.
func (p *peer) need() {
	p.pending++
	if p.link != nil {
		p.heat()
	} else {
		p.startDialling()
	}
}

func (p *peer) needed() bool { return p.pending > 0 || p.link != nil && p.link.Busy() }

// attach gives the peer the link that either side has dialled.
func (p *peer) attach(l link.Link) {
	e := p.e
	if p.link != nil || p.gone != nil || p.spent {
		p.turnAway(l)
		return
	}
	p.stopDialling()
	p.link = l
	e.linked = append(e.linked, p)
	backlog := p.backlog
	p.backlog, p.owed = nil, false
	e.cfg.Owner.Linked(e.control(), p.id)
	for i := range backlog {
		p.send(&backlog[i].header, backlog[i].payload, false)
	}
	if e.closing {
		p.sayGoodbye()
	}
	p.heat()
}

// turnAway closes a link that comes too late, and says why.
func (p *peer) turnAway(l link.Link) {
	if message := p.e.cfg.Owner.TurnAway(p.id); message != nil {
		l.Send(&link.Header{Kind: frameOwner}, message)
	} else if p.e.closing {
		l.Send(&link.Header{Kind: frameGoodbye}, nil)
	}
	l.Flush()
	l.Close()
}

func (p *peer) sayGoodbye() {
	if p.id != p.e.cfg.Self {
		p.send(&link.Header{Kind: frameGoodbye}, nil, false)
	}
	if l, ok := p.link.(link.Parting); ok {
		l.Part()
	}
}

// poll polls the peer's link, and reports whether anything moved.
func (p *peer) poll(thorough bool) bool {
	p.e.polling = p
	moved, err := p.link.Poll(p, thorough)
	return p.endPoll(err) || moved
}

// catchUp takes the frames that have arrived, even if that means waiting for workers.
func (p *peer) catchUp() {
	if l, ok := p.link.(link.Drainer); ok {
		p.e.polling = p
		p.endPoll(l.Drain(p))
	} else {
		p.poll(true)
	}
}

// endPoll reports whether the link has ended. It is short enough to be inlined.
func (p *peer) endPoll(err error) bool {
	p.e.polling = nil
	if p.gone == nil && err == nil {
		return false
	}
	p.endLink(err)
	return true
}

func (p *peer) endLink(err error) {
	if p.gone != nil {
		p.tearDown()
		return
	}
	p.closeLink()
	p.e.cfg.Owner.Unlinked(p.e.control(), p.id, err)
}

// drop ends the peer for good.
func (p *peer) drop(cause error) {
	if p.gone != nil {
		return
	}
	p.gone = cause
	p.stopDialling()
	p.backlog, p.owed = nil, false
	if p.e.polling != p { // a link is never closed from inside its own Poll
		p.tearDown()
	}
}

// tearDown ends whatever depended on a peer that is gone.
func (p *peer) tearDown() {
	p.closeLink()
	for _, pt := range p.ports {
		pt.peerGone()
	}
	// Only now, since a piece that ends before its request has failed counts as sent.
	p.dropPieces()
	p.dropLandings()
}

func (p *peer) closeLink() {
	if l := p.link; l != nil {
		l.Flush()
		p.lastStats = l.Stats()
		l.Close()
		p.link, p.spent, p.e.unlinked = nil, true, true
	}
}
