package linktest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
)

// An End is one side of a Link, and its Sink. It fails the test when the Link
// breaks the contract.
type End struct {
	Link      link.Link // nil once it is closed
	Transport link.Transport
	// Frames are those that have arrived.
	Frames []Frame
	// Err is the first error of Poll.
	Err error

	// Paused keeps the End from being polled, like a process that is stopped.
	Paused bool
	// Room is how many more chunks the End has a place for. It starts without a limit.
	Room int
	// Refused counts the chunks that found no room.
	Refused int
	// Reject, if set, is the Sink's answer to everything.
	Reject error

	t        testing.TB
	crew     *cpu.Crew
	polling  bool
	incoming map[uint64]*Transfer
	log      lockedText
}

// A Frame is a header and its payload.
type Frame struct {
	Header  link.Header
	Payload []byte
}

// Unlimited is the Room of an End that takes every chunk.
const Unlimited = 1 << 30

func newEnd(t testing.TB) *End {
	return &End{t: t, Room: Unlimited, incoming: make(map[uint64]*Transfer)}
}

// Send sends a frame, and then spoils the memory that the Link was given.
func (e *End) Send(f Frame) {
	payload := slices.Clone(f.Payload)
	e.Link.Send(&f.Header, payload)
	f.Header = link.Header{}
	clear(payload)
	e.Link.Flush()
}

// Drain drains the Link, which must be a link.Drainer.
func (e *End) Drain() {
	e.polling = true
	e.Err = e.Link.(link.Drainer).Drain(e)
	e.polling = false
}

// Poll polls the Link once, unless it is paused, broken or closed.
func (e *End) Poll(thorough bool) (moved bool) {
	if e.Paused || e.Err != nil || e.Link == nil {
		return false
	}
	e.polling = true
	moved, e.Err = e.Link.Poll(e, thorough)
	e.polling = false
	e.Link.Flush()
	return moved
}

func (e *End) expectPoll(what string) {
	if !e.polling {
		e.t.Errorf("the Link called %s outside Poll", what)
	}
}

// Frame implements link.Sink.
func (e *End) Frame(h *link.Header, payload []byte) error {
	e.expectPoll("Frame")
	e.Frames = append(e.Frames, Frame{*h, append([]byte{}, payload...)})
	return e.Reject
}

// Land implements link.Sink.
func (e *End) Land(transfer uint64, offset, nbytes int, form link.Form) (link.Landing, error) {
	e.expectPoll("Land")
	tr := e.incoming[transfer]
	switch {
	case e.Reject != nil:
		return nil, e.Reject
	case tr == nil, form != link.AsBytes, nbytes <= 0, nbytes > link.MaxChunk,
		offset < 0, offset%link.ChunkAlign != 0, offset+nbytes > len(tr.dst):
		return nil, fmt.Errorf("an impossible chunk: %d bytes at %d of transfer %d, in form %d", nbytes, offset, transfer, form)
	case e.Room == 0:
		e.Refused++
		return nil, nil
	}
	e.Room--
	return tr.land(offset, nbytes), nil
}

// Close closes the Link and its Transport. It may be called again.
func (e *End) Close() {
	if e.Link != nil {
		e.Link.Close()
		e.Link = nil
	}
	if e.Transport != nil {
		e.crew.Stop()
		assert.NoError(e.t, e.Transport.Close())
		e.Transport = nil
	}
}

// Log returns what the Transport has logged.
func (e *End) Log() string {
	e.log.Lock()
	defer e.log.Unlock()
	return e.log.text.String()
}

type lockedText struct {
	sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}
