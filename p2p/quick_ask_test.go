package p2p

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/mem"
)

type reply = func(link.Header, link.Sink) error

func answering(flags link.FrameFlags, o outcome, payload string) reply {
	return func(asked link.Header, s link.Sink) error {
		return s.Frame(&link.Header{Kind: frameAnswer, Flags: flags, Seq: asked.Seq, Tag: uint32(o)}, []byte(payload))
	}
}

func (p *playedPeer) willReply(r reply) { p.endpoint.engine.Do(func(engine.Control) { p.reply = r }) }

func (p *playedPeer) requireNothingPending() {
	p.endpoint.engine.Do(func(engine.Control) {
		e, pr := p.endpoint.engine, p.conn.pair
		assert.False(p.t, e.transfers.inUse())
		assert.Zero(p.t, e.calls)
		if pr.port.left == nil {
			assert.Len(p.t, pr.asks.free, len(pr.asks.slots))
			assert.Zero(p.t, pr.port.peer.pending)
		}
	})
}

func TestASmallCallTakesWhateverComesAtOnce(t *testing.T) {
	proceeding := func(asked link.Header, s link.Sink) error {
		return s.Frame(&link.Header{Kind: frameProceed, Seq: asked.Seq, Size: asked.Size}, nil)
	}
	for name, c := range map[string]struct {
		write bool
		reply reply
		holds string
		err   error
	}{
		"the data":            {reply: answering(flagInline, outcomeDone, "new"), holds: "new"},
		"a refusal":           {reply: answering(0, outcomeInvalid, "why"), holds: "old", err: ErrInvalid},
		"too much data":       {reply: answering(flagInline, outcomeDone, "more"), holds: "old", err: ErrPeerLost},
		"no data":             {reply: answering(0, outcomeDone, ""), holds: "old", err: ErrPeerLost},
		"a hang-up":           {reply: func(link.Header, link.Sink) error { return io.EOF }, holds: "old", err: ErrPeerLost},
		"a Write's receipt":   {write: true, reply: answering(flagInline, outcomeDone, "new"), holds: "old"},
		"a Write's refusal":   {write: true, reply: answering(0, outcomeAborted, "why"), holds: "old", err: ErrAborted},
		"a grant that is odd": {write: true, reply: proceeding, holds: "old", err: ErrPeerLost},
	} {
		t.Run(name, func(t *testing.T) {
			p, buf, extents := playPeer(t, quietEndpoint(t)), []byte("old"), []Extent{{Count: 3}}
			p.willReply(c.reply)
			if c.write {
				require.ErrorIs(t, p.conn.Write(t.Context(), extents, mem.Of(buf)), c.err)
			} else {
				require.ErrorIs(t, p.conn.Read(t.Context(), mem.Of(buf), extents), c.err)
			}
			assert.Equal(t, c.holds, string(buf))
			p.requireNothingPending()
		})
	}
}

// A GPU's data does not come in the answer.
func TestAChunkForASmallReadWaitsUntilARunHasTakenOver(t *testing.T) {
	p, buf := playPeer(t, quietEndpoint(t)), []byte("old")
	var chunk reply
	chunk = func(asked link.Header, s link.Sink) error {
		landing, err := s.Land(asked.ID, 0, 3, link.AsBytes)
		if landing == nil {
			p.next = func(s link.Sink) error { return chunk(asked, s) }
			return err
		}
		landing.Write(0, []byte("new"))
		landing.Done(3)
		return answering(0, outcomeDone, "")(asked, s)
	}
	p.willReply(chunk)
	require.NoError(t, p.conn.Read(t.Context(), mem.Of(buf), []Extent{{Count: 3}}))
	assert.Equal(t, "new", string(buf))
	assert.Len(t, p.heard(), 1, "it asks once")
	p.requireNothingPending()
}

func TestAMessageDoesNotPassForTheAnswerToASmallRead(t *testing.T) {
	p, buf := playPeer(t, quietEndpoint(t)), []byte("old")
	require.NoError(t, p.conn.Send(t.Context(), mem.Buffer{}, 0)) // which leaves its header in the quick path
	p.willReply(func(asked link.Header, s link.Sink) error {
		message := p.sent[0].header
		return errors.Join(s.Frame(&message, nil), answering(flagInline, outcomeDone, "new")(asked, s))
	})
	require.NoError(t, p.conn.Read(t.Context(), mem.Of(buf), []Extent{{Count: 3}}))
	assert.Equal(t, "new", string(buf))
	ctx, cancel := context.WithTimeout(t.Context(), playPatience)
	defer cancel()
	_, err := p.conn.Recv(ctx, mem.Buffer{}, 0)
	require.NoError(t, err)
}
