package shm

import (
	"bytes"
	"sync"

	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
)

// keptBacklog is the most memory that an empty backlog keeps to itself.
const keptBacklog = 4 * link.MaxPayload

// spareBodies holds larger memory, where the garbage collector can trim it.
var spareBodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A message is a cell to be written. If its body is too long for one cell, the start
// of it goes ahead in cells of kindPart.
type message struct {
	kind kind
	head [headSize]byte
	body []byte
}

// A backlog holds the messages that found the ring full. The engine's credit bounds it.
type backlog struct {
	messages fifo.Queue[waiting]
	bodies   *bytes.Buffer // one after another; may be nil without messages
}

type waiting struct {
	kind   kind
	head   [headSize]byte
	length int // of what is left of its body
}

func (b *backlog) empty() bool { return b.messages.Len() == 0 }

// Backlog implements link.Backlogger.
func (l *peerLink) Backlog() int {
	if l.backlog.empty() {
		return 0
	}
	return l.backlog.messages.Len()*cellSize + l.backlog.bodies.Len()
}

// post sends a message, now or once there is room, and keeps no part of it.
func (l *peerLink) post(m message) {
	// Left to Poll, a backlog would last for as long as the program sends, since that never polls.
	if !l.backlog.empty() {
		l.writeBacklog()
	}
	if l.backlog.empty() && l.write(&m) {
		return
	}
	*l.backlog.add(m.kind, m.body) = m.head
}

// add returns the head of the message, to be filled in.
func (b *backlog) add(k kind, body []byte) *[headSize]byte {
	if b.bodies == nil {
		b.bodies = spareBodies.Get().(*bytes.Buffer)
	}
	b.bodies.Write(body)
	w := b.messages.Extend()
	w.kind, w.length = k, len(body)
	return &w.head
}

// write writes what fits of m, and reports whether that was all. If not, it leaves
// the rest in m.
func (l *peerLink) write(m *message) bool {
	for {
		k, length := m.kind, len(m.body)
		if length > l.out.maxBody() {
			k, length = kindPart, l.out.chunkSize()
		}
		c, room := l.out.reserve(length)
		if c == nil {
			return false
		}
		fill(room, m.body[:length])
		c.head = m.head
		l.publish(c, k, length)
		m.body = m.body[length:]
		if k != kindPart {
			return true
		}
	}
}

func (l *peerLink) writeBacklog() (moved bool) {
	b, before := &l.backlog, l.out.written
	for !b.empty() {
		w := b.messages.At(0)
		m := message{w.kind, w.head, b.bodies.Bytes()[:w.length]}
		whole := l.write(&m)
		b.bodies.Next(w.length - len(m.body))
		w.length = len(m.body)
		if !whole {
			break
		}
		b.messages.Pop()
	}
	if b.empty() && b.bodies.Cap() > keptBacklog {
		b.bodies.Reset()
		spareBodies.Put(b.bodies)
		b.bodies = nil
	}
	return l.out.written != before
}
