package comm

import (
	"context"
	"math"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/p2p"
)

// Wildcards for the source and the tag of a receive.
const (
	AnySource = p2p.AnySource
	AnyTag    = p2p.AnyTag
)

// Status describes a received message. Count is in elements, and may be below the
// length of the buffer.
type Status struct{ Source, Tag, Count int }

// Send sends src to a rank, which may be this one, under a tag from 0 to 2^31-1.
// Messages with one destination and tag arrive in order.
//
// Send may wait for the matching Recv. It never does for a message of up to 64 KiB,
// while those that the rank has not received yet, with 128 bytes added for each,
// come to at most 768 KiB.
func Send[B Data](ctx context.Context, c *Comm, src B, to, tag int) error {
	_, err := sending(src, to, tag).run(ctx, c)
	return err
}

// StartSend starts [Send] and returns at once.
func StartSend[B Data](ctx context.Context, c *Comm, src B, to, tag int) *Request {
	return sending(src, to, tag).start(ctx, c)
}

// Recv receives the next message with a source and tag, either of which may be a
// wildcard, into the start of dst. A longer message is dropped, with [ErrTruncated].
// Cancelling a Recv that has not met its message harms nothing.
func Recv[B Data](ctx context.Context, c *Comm, dst B, from, tag int) (Status, error) {
	return receiving(dst, from, tag).run(ctx, c)
}

// StartRecv starts [Recv] and returns at once.
func StartRecv[B Data](ctx context.Context, c *Comm, dst B, from, tag int) *Request {
	return receiving(dst, from, tag).start(ctx, c)
}

// SendRecv is a [Send] and a [Recv] at the same time, so that ranks in a cycle do
// not wait for each other. dst and src must not overlap.
func SendRecv[B Data](ctx context.Context, c *Comm, dst B, from, recvTag int, src B, to, sendTag int) (Status, error) {
	return exchange{call.SendRecv, message(src, to, sendTag), message(dst, from, recvTag)}.run(ctx, c)
}

// StartSendRecv starts [SendRecv] and returns at once.
func StartSendRecv[B Data](ctx context.Context, c *Comm, dst B, from, recvTag int, src B, to, sendTag int) *Request {
	return exchange{call.SendRecv, message(src, to, sendTag), message(dst, from, recvTag)}.start(ctx, c)
}

// An exchange holds the arguments of a point-to-point call.
type exchange struct {
	kind       call.Kind
	send, recv p2p.Message
}

func message[B Data](buf B, peer, tag int) p2p.Message {
	m := p2p.Message{Peer: peer, Tag: tag}
	view(&m.Buf, buf)
	return m
}

func sending[B Data](src B, to, tag int) exchange {
	return exchange{kind: call.Send, send: message(src, to, tag)}
}

func receiving[B Data](dst B, from, tag int) exchange {
	return exchange{kind: call.Recv, recv: message(dst, from, tag)}
}

func (x exchange) run(ctx context.Context, c *Comm) (Status, error) {
	f, err := x.enter(ctx, c, false)
	if err != nil {
		return Status{}, err
	}
	status, err := f.Finish()
	if err != nil {
		err = c.wrap(x.kind.String(), err)
	}
	return Status(status), err
}

func (x exchange) start(ctx context.Context, c *Comm) *Request {
	f, err := x.enter(ctx, c, true)
	if err != nil {
		return &Request{err: err}
	}
	return c.detach(x.kind, f)
}

func (x *exchange) enter(ctx context.Context, c *Comm, detached bool) (*p2p.Future, error) {
	if err := usable(ctx, c, x.kind); err != nil {
		return nil, err
	}
	send, recv := &x.send, &x.recv
	switch x.kind {
	case call.Recv:
		send = nil
	case call.Send:
		recv = nil
	}
	if err := checkExchange(send, recv, c.Size()); err != nil {
		return nil, c.wrap(x.kind.String(), err)
	}
	f := c.group.Enter(ctx, x.kind, detached)
	if f.Pending() {
		c.group.Exchange(f, send, recv)
	}
	return f, nil
}

func checkExchange(send, recv *p2p.Message, size int) error {
	switch {
	case send != nil && (send.Peer < 0 || send.Peer >= size):
		return fault.Invalidf("destination %d is not one of the %d ranks", send.Peer, size)
	case send != nil && (send.Tag < 0 || send.Tag > math.MaxInt32):
		return fault.Invalidf("tag %d is not from 0 to %d", send.Tag, math.MaxInt32)
	case recv != nil && (recv.Peer < AnySource || recv.Peer >= size):
		return fault.Invalidf("source %d is neither AnySource nor one of the %d ranks", recv.Peer, size)
	case recv != nil && (recv.Tag < AnyTag || recv.Tag > math.MaxInt32):
		return fault.Invalidf("tag %d is neither AnyTag nor from 0 to %d", recv.Tag, math.MaxInt32)
	case send != nil && recv != nil && send.Buf.Overlaps(recv.Buf.Span):
		return fault.Invalidf("dst and src overlap")
	}
	return nil
}
