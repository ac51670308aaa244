package tcpx

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/internal/span"
)

// A peerLink implements link.Link.
type peerLink struct {
	net     *network
	peer    link.Peer
	ctx     context.Context // ends with the Link
	cancel  context.CancelFunc
	control control
	session session
	header  link.Header

	lanes  []*lane // by number; nil where there is no connection
	paths  []*path
	former []link.ConnStats // by NIC: what lanes carried there before they moved
	setup  setup
	queue  fifo.Queue[chunk] // not yet given to a lane

	// open counts the chunks on all lanes, in both directions, those that are being
	// fetched from the GPU, and the devmem lanes that hold pages.
	open           int
	assigned       bool // there is new work for the crew
	heard          bool // on the control connection, since the last check for stalls
	lastCheck      time.Time
	lastHeard      time.Time
	sent, received int64
}

// A chunk is part of a piece.
type chunk struct {
	piece  *link.Piece
	offset int // in the transfer
	data   span.Span
}

func (c chunk) from(n int) chunk {
	return chunk{c.piece, c.offset + n, c.data.From(n)}
}

// Send implements link.Link.
func (l *peerLink) Send(h *link.Header, payload []byte) {
	l.control.putReceipt(receiptWelcome)
	h.Encode(l.control.begin(recordFrame, 0, link.HeaderSize, link.HeaderSize+len(payload)))
	l.control.finish(payload)
}

// Put implements link.Link.
func (l *peerLink) Put(p *link.Piece) {
	l.queue.Push(chunk{p, p.Offset, p.Data})
}

// Flush implements link.Link.
func (l *peerLink) Flush() { l.control.flush() }

// Poll implements link.Link.
func (l *peerLink) Poll(s link.Sink, thorough bool) (bool, error) {
	// Not in Open: a Link that the engine turns away must not displace the one in use.
	if !l.session.expected && l.control.keeps {
		l.session.expected = true
		l.net.expect(l)
	}
	if l.session.news.Load() {
		l.takeNews()
	}
	moved, err := l.readControl(s)
	if err != nil {
		return moved, err
	}
	l.control.putReceipt(receiptDue)
	if l.setup.dialing {
		if err := l.finishDialing(); err != nil {
			return moved, err
		}
	}
	if l.queue.Len() > 0 {
		assigned, err := l.assign()
		if err != nil {
			return moved, err
		}
		moved = moved || assigned
	}
	moved = l.control.flush() || moved
	if l.open > 0 {
		pumped, err := l.pollLanes(s)
		if err != nil {
			return moved, err
		}
		moved = moved || pumped
	}
	if thorough {
		l.checkControl()
		l.checkStalls()
	}
	return moved, nil
}

func (l *peerLink) readControl(s link.Sink) (bool, error) {
	moved := l.control.fill()
	l.heard = l.heard || moved
	for {
		kind, lane, body, err := l.control.peek()
		if kind == 0 {
			if err == nil && l.control.readErr != nil {
				err = l.onControlError()
			}
			return moved, err
		}
		if taken, err := l.onRecord(s, kind, lane, body); !taken || err != nil {
			return moved, err
		}
		l.control.skip(body)
		moved = true
	}
}

// onRecord reports false if the record has to wait for room.
func (l *peerLink) onRecord(s link.Sink, kind recordKind, number int, body []byte) (bool, error) {
	switch kind {
	case recordFrame:
		if len(body) < link.HeaderSize {
			return false, errBadShape
		}
		l.header.Decode(body)
		return true, s.Frame(&l.header, body[link.HeaderSize:])
	case recordInline:
		return l.onInline(s, body)
	case recordNICs:
		return true, l.onNICs(body)
	case recordLanes:
		return true, l.onLanes(body)
	case recordSession:
		return true, l.onSession(body)
	case recordReceipt:
		return true, l.control.onReceipt(body)
	}
	if number >= len(l.lanes) || l.lanes[number] == nil {
		return false, fmt.Errorf("it sent a record of kind %d for lane %d, which does not exist", kind, number)
	}
	switch ln := l.lanes[number]; {
	case kind == recordChunk && len(body) == chunkNameSize+4:
		return true, l.onChunk(ln, body)
	case kind == recordAck && len(body) == positionSize:
		return true, l.onAck(ln, int64(le.Uint64(body)))
	case kind == recordDead && len(body) == positionSize:
		return true, l.onDead(ln, int64(le.Uint64(body)))
	}
	return false, errBadShape
}

func (l *peerLink) onInline(s link.Sink, body []byte) (bool, error) {
	if len(body) <= chunkNameSize {
		return false, errBadShape
	}
	data := body[chunkNameSize:]
	landing, err := s.Land(le.Uint64(body), int(le.Uint64(body[8:])), len(data), link.AsBytes)
	if landing == nil {
		return false, err
	}
	landing.Write(0, data)
	landing.Done(len(data))
	l.received += int64(len(data))
	return true, nil
}

// Busy implements link.Link.
func (l *peerLink) Busy() bool {
	return l.open > 0 || l.queue.Len() > 0 || l.control.pending() > 0 || l.setup.dialing && !l.setup.ready
}

// Backlog implements link.Backlogger.
func (l *peerLink) Backlog() int { return l.control.kept() }

// Watch implements link.Link.
func (l *peerLink) Watch(w *sock.Watcher) bool {
	if l.open > 0 && l.net.cfg.Crew.Working() || l.session.news.Load() {
		return false
	}
	if l.control.readErr == nil { // a broken socket is always ready
		w.Add(l.control.fd, true, l.control.pending() > 0)
	}
	for _, ln := range l.lanes {
		if ln != nil && !ln.dead && !ln.watch(w) {
			return false
		}
	}
	return true
}

// Revoke implements link.Link.
func (l *peerLink) Revoke() {
	for _, ln := range l.lanes {
		if ln != nil {
			ln.revoke()
		}
	}
}

// Stats implements link.Link.
func (l *peerLink) Stats() link.Stats {
	stats := link.Stats{Transport: "tcpx", Sent: l.sent, Received: l.received, Former: slices.Clone(l.former)}
	for _, ln := range l.lanes {
		if ln != nil {
			conn := ln.stats
			conn.Dead = ln.dead
			stats.Conns = append(stats.Conns, conn)
			stats.Sent += conn.Sent
			stats.Received += conn.Received
		}
	}
	return stats
}

// Close implements link.Link.
func (l *peerLink) Close() {
	l.cancel()
	l.net.forget(l)
	for _, ln := range l.lanes {
		if ln != nil && !ln.dead {
			l.shut(ln)
		}
	}
	l.closeSession()
}
