package p2p

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/mem"
)

// A playedPeer is a Conn's peer, whose frames and chunks a test makes up. It is the Conn's
// link too, under the engine's lock.
type playedPeer struct {
	t        testing.TB
	endpoint *Endpoint
	conn     *Conn

	next    func(link.Sink) error              // what the next Poll does
	reply   func(link.Header, link.Sink) error // what the Poll after the next Read or Write does
	sent    []frame
	pieces  []*link.Piece
	backlog int
}

const playPatience = time.Minute

func quietEndpoint(t testing.TB) *Endpoint {
	e, err := Listen("127.0.0.1:0", Config{Secret: []byte("test"), Transport: "tcpx", Timeout: time.Hour, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func playPeer(t testing.TB, e *Endpoint) *playedPeer {
	p := &playedPeer{t: t, endpoint: e}
	var err error
	e.engine.Do(func(engine.Control) { p.conn, err = e.newConn("the peer") })
	require.NoError(t, err)
	e.engine.Attach(p.conn.id, p)
	t.Cleanup(p.hangUp)
	return p
}

func (p *playedPeer) Send(h *link.Header, payload []byte) {
	p.backlog += link.HeaderSize + len(payload)
	if reply, asked := p.reply, *h; reply != nil && (h.Kind == frameRead || h.Kind == frameWrite) {
		p.reply, p.next = nil, func(s link.Sink) error { return reply(asked, s) }
	}
	if h.Kind != frameOwner {
		p.sent = append(p.sent, frame{*h, slices.Clone(payload[:min(len(payload), 1<<10)])})
	}
}

func (p *playedPeer) Poll(s link.Sink, _ bool) (bool, error) {
	next := p.next
	p.next = nil
	if next == nil {
		return false, nil
	}
	return true, next(s)
}

func (p *playedPeer) Put(piece *link.Piece)  { p.pieces = append(p.pieces, piece) }
func (p *playedPeer) Backlog() int           { return p.backlog }
func (*playedPeer) Watch(*sock.Watcher) bool { return true }
func (*playedPeer) Busy() bool               { return false }
func (*playedPeer) Stats() link.Stats        { return link.Stats{} }
func (*playedPeer) Flush()                   {}
func (*playedPeer) Revoke()                  {}
func (*playedPeer) Close()                   {}

// do has the link do something, and then lets the engine catch up.
func (p *playedPeer) do(action func(link.Sink) error) {
	e := p.endpoint.engine
	e.Do(func(engine.Control) {
		if peer := p.conn.pair.port.peer; peer.link != nil {
			p.next = action
			peer.poll(true)
			for e.progress() {
			}
		}
	})
}

func (p *playedPeer) hangUp() { p.do(func(link.Sink) error { return io.EOF }) }

func (p *playedPeer) say(h link.Header, payload []byte) {
	p.do(func(s link.Sink) error { return s.Frame(&h, payload) })
}

// heard takes the frames that the Conn has sent.
func (p *playedPeer) heard() (frames []frame) {
	p.endpoint.engine.Do(func(engine.Control) { frames, p.sent = p.sent, nil })
	return frames
}

// expect takes the next frame, for which it waits.
func (p *playedPeer) expect(kind link.FrameKind) link.Header {
	var frames []frame
	for deadline := time.Now().Add(playPatience); len(frames) == 0 && time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
		p.endpoint.engine.Do(func(engine.Control) {
			n := min(len(p.sent), 1)
			frames, p.sent = p.sent[:n], p.sent[n:]
		})
	}
	require.Len(p.t, frames, 1)
	require.Equal(p.t, kind, frames[0].header.Kind)
	return frames[0].header
}

// askFrame returns the frame of a Read or Write of bytes.
func askFrame(t testing.TB, kind link.FrameKind, slot uint32, extents ...Extent) (link.Header, []byte) {
	total := 0
	for _, x := range extents {
		total += x.Count
	}
	var list extentList
	require.NoError(t, list.encode(extents, total))
	return link.Header{Kind: kind, Seq: slot, Size: uint64(total), Tag: uint32(len(list.encoded)), Sig: call.Signature{Type: elem.U8}}, list.encoded
}

func exposeBytes(t testing.TB, e *Endpoint, b []byte, access Access) *Region {
	region, err := e.Expose(mem.Of(b), access)
	require.NoError(t, err)
	return region
}

func goCall(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestNoCallStartsUntilACancelledWriteIsAnswered(t *testing.T) {
	p := playPeer(t, quietEndpoint(t))
	p.say(link.Header{Kind: frameEager, Flags: flagTagged}, nil) // which a Recv could take at once
	ctx, cancel := context.WithCancel(t.Context())
	writing := goCall(func() error { return p.conn.Write(ctx, []Extent{{Count: 1}}, mem.Of([]byte{1})) })
	slot := p.expect(frameWrite).Seq
	cancel()
	require.ErrorIs(t, <-writing, context.Canceled)
	require.Equal(t, slot, p.expect(frameCancel).Seq)

	results := []<-chan error{
		goCall(func() error { return p.conn.Send(t.Context(), mem.Buffer{}, 0) }),
		goCall(func() error {
			_, err := p.conn.Recv(t.Context(), mem.Buffer{}, 0)
			return err
		}),
	}
	require.Eventually(t, func() (held bool) {
		p.endpoint.engine.Do(func(engine.Control) { held = p.conn.pair.waiting.Len() == len(results) })
		return held
	}, playPatience, time.Millisecond)
	assert.Empty(t, p.heard())
	p.say(link.Header{Kind: frameAnswer, Seq: slot}, nil)
	for _, result := range results {
		assert.NoError(t, <-result)
	}
}

func TestARecvWaitsAgainIfItsSendNeverBegan(t *testing.T) {
	p, got := playPeer(t, quietEndpoint(t)), make([]byte, 1<<20)
	p.say(link.Header{Kind: frameOffer, Flags: flagTagged, Seq: 1, Tag: 3, Size: 1 << 20, Sig: call.Signature{Type: elem.U8}}, nil)
	var status Status
	receiving := goCall(func() (err error) {
		status, err = p.conn.Recv(t.Context(), mem.Of(got), AnyTag)
		return err
	})
	p.expect(frameGrant)
	p.say(link.Header{Kind: frameWithdraw, Seq: 1}, nil)
	p.say(link.Header{Kind: frameEager, Flags: flagTagged, Tag: 4, Sig: call.Signature{Type: elem.U8}}, []byte{9})
	require.NoError(t, <-receiving)
	assert.Equal(t, Status{Tag: 4, Count: 1}, status)
}

func TestASmallReadIsAnsweredInOneFrame(t *testing.T) {
	e := quietEndpoint(t)
	p, handle := playPeer(t, e), exposeBytes(t, e, []byte("0123456789"), Readable).Handle()
	p.say(askFrame(t, frameRead, 5, Extent{handle, 7, 2}, Extent{handle, 1, 1}))
	assert.Equal(t, []frame{{link.Header{Kind: frameAnswer, Flags: flagInline, Seq: 5}, []byte("781")}}, p.heard())
}

func TestAPeerThatBreaksALimitLosesItsConnAlone(t *testing.T) {
	e := quietEndpoint(t)
	bystander, region := playPeer(t, e), exposeBytes(t, e, make([]byte, 1<<20), Readable|Writable)
	bulk, small := Extent{region.Handle(), 0, 1 << 20}, Extent{region.Handle(), 0, maxInline}
	for reason, misbehave := range map[string]func(*playedPeer){
		"not among its 256": func(p *playedPeer) { p.say(askFrame(t, frameRead, maxAsks, bulk)) },
		"a slot that is taken": func(p *playedPeer) {
			p.say(askFrame(t, frameRead, 0, bulk))
			p.say(askFrame(t, frameWrite, 0, bulk))
		},
		"more than 1048576 extents": func(p *playedPeer) {
			h, part := askFrame(t, frameRead, 0, slices.Repeat([]Extent{{bulk.Region, 1, 0}, {bulk.Region, 0, 0}}, 4)...)
			h.Flags = flagMore
			p.do(func(link.Sink) error {
				p.conn.pair.served.extents = maxExtents - 10
				return nil
			})
			p.say(h, part)
			require.NoError(t, p.conn.Err())
			p.say(h, part)
		},
		"does not read": func(p *playedPeer) {
			p.do(func(link.Sink) error {
				p.backlog = maxBacklog - maxInline*3/2
				return nil
			})
			p.say(askFrame(t, frameRead, 0, small))
			require.NoError(t, p.conn.Err())
			p.say(askFrame(t, frameRead, 0, small))
		},
		"does not fit its transfer": func(p *playedPeer) {
			p.say(askFrame(t, frameWrite, 0, small))
			transfer := p.expect(frameProceed).ID
			for range 2 { // the second landing would outlast the Write
				p.do(func(s link.Sink) error {
					_, err := s.Land(transfer, 0, maxInline, link.AsBytes)
					return err
				})
			}
		},
		"what was not asked":     func(p *playedPeer) { p.say(link.Header{Kind: frameAnswer}, nil) },
		"a collective's frame":   func(p *playedPeer) { p.say(link.Header{Kind: frameOffer}, nil) },
		"a Conn does not have":   func(p *playedPeer) { p.say(link.Header{Kind: frameEager, Flags: flagTagged, Channel: 1}, nil) },
		"that no Endpoint sends": func(p *playedPeer) { p.say(link.Header{Kind: frameOwner}, nil) },
	} {
		p := playPeer(t, e)
		misbehave(p)
		require.ErrorIs(t, p.conn.Err(), ErrPeerLost)
		require.ErrorContains(t, p.conn.Err(), reason)
	}
	require.NoError(t, bystander.conn.Err())
	e.engine.Do(func(engine.Control) {
		assert.Len(t, e.engine.peers, 2, "itself and the bystander")
		assert.Len(t, e.conns, 1)
		assert.Zero(t, region.users+e.engine.calls)
	})
}

func TestARegionClosesInTheMiddleOfAList(t *testing.T) {
	e, memory := quietEndpoint(t), []byte{1}
	p, region := playPeer(t, e), exposeBytes(t, e, memory, Writable)
	h, list := askFrame(t, frameWrite, 0, Extent{region.Handle(), 0, 1})
	h.Flags = flagInline | flagMore
	p.say(h, list)
	require.NoError(t, region.Close())
	h.Flags, h.Tag = flagInline, 0
	p.say(h, []byte{2})
	assert.EqualValues(t, outcomeInvalid, p.expect(frameAnswer).Tag)
	assert.Equal(t, []byte{1}, memory)
}

func TestUnacceptedConnsAreBoundedAndEndedOnesMakeRoom(t *testing.T) {
	e := quietEndpoint(t)
	e.engine.Do(func(engine.Control) {
		for range maxUnaccepted {
			_, err := e.reserve("")
			assert.NoError(t, err)
		}
	})
	client := quietEndpoint(t)
	_, err := client.Dial(t.Context(), e.Addr())
	require.ErrorIs(t, err, ErrAborted)
	e.engine.Do(func(engine.Control) {
		close(e.unaccepted[9].linked)
		e.unaccepted[9].lose(io.EOF)
	})
	_, err = client.Dial(t.Context(), e.Addr())
	require.NoError(t, err)
}

// run plays a script, each step of which is a header, a length byte and a payload.
// A step of the kind zero delivers the pieces that the link holds, and lands a chunk.
func (p *playedPeer) run(script []byte) {
	for len(script) > link.HeaderSize {
		var h link.Header
		h.Decode(script)
		rest := script[link.HeaderSize+1:]
		length := min(int(script[link.HeaderSize]), len(rest))
		if h.Kind == 0 {
			p.do(func(s link.Sink) error { return p.moveChunks(s, &h) })
		} else {
			p.say(h, rest[:length])
		}
		script = rest[length:]
	}
}

func (p *playedPeer) moveChunks(s link.Sink, h *link.Header) error {
	for _, piece := range p.pieces {
		if !piece.Revoked() {
			p.sent = append(p.sent, frame{payload: piece.Data.Clone().Bytes()})
		}
		piece.Deliver(piece.Left())
	}
	p.pieces = nil
	size := int(h.Size % link.MaxChunk)
	landing, err := s.Land(h.ID, int(h.Tag), size, link.AsBytes)
	if landing != nil {
		landing.Write(0, bytes.Repeat([]byte{'w'}, size))
		landing.Done(size)
	}
	return err
}

func scriptStep(h link.Header, payload []byte) []byte {
	step := make([]byte, link.HeaderSize)
	h.Encode(step)
	return append(append(step, byte(len(payload))), payload...)
}

// FuzzConn gives a Conn, which has a call of each kind pending, a peer that sends anything.
// That peer must not reach beyond its rights, and must leave nothing behind.
func FuzzConn(f *testing.F) {
	const size, secret = 2 * maxInline, 0xfe
	readable, writable := handleOf(1), handleOf(2)
	// The pending Read has the first transfer.
	const ourRead, theirWrite = 1 << 32, 2<<32 | 1
	step := func(kind link.FrameKind, slot uint32, x Extent) []byte {
		return scriptStep(askFrame(f, kind, slot, x, x))
	}
	inlineWrite, list := askFrame(f, frameWrite, 9, Extent{writable, size - 2, 2})
	inlineWrite.Flags = flagInline
	offer := link.Header{Kind: frameOffer, Flags: flagTagged, Seq: 1, Size: size, Sig: call.Signature{Type: elem.U8}}
	for _, seed := range [][][]byte{
		{step(frameRead, 0, Extent{readable, size - 4, 4}), step(frameRead, 0, Extent{writable, 0, 4}), scriptStep(inlineWrite, append(list, 1, 2))},
		{step(frameRead, 1, Extent{readable, 0, size}), scriptStep(link.Header{}, nil), step(frameRead, 1, Extent{readable, 1, size})},
		{step(frameWrite, 2, Extent{writable, 0, size}), scriptStep(link.Header{ID: theirWrite, Size: size}, nil), scriptStep(link.Header{Kind: frameCancel, Seq: 2}, nil)},
		{scriptStep(link.Header{ID: ourRead, Size: size}, nil), scriptStep(link.Header{Kind: frameAnswer}, nil)},
		{scriptStep(link.Header{Kind: frameProceed, Seq: 1, Size: size}, nil), scriptStep(link.Header{}, nil), scriptStep(link.Header{Kind: frameAnswer, Seq: 1}, nil)},
		{scriptStep(link.Header{Kind: frameAnswer, Seq: 1, Tag: 1}, []byte("no")), scriptStep(link.Header{Kind: frameDecline, Seq: 1}, nil)},
		{scriptStep(offer, nil), scriptStep(link.Header{Kind: frameWithdraw, Seq: 1}, nil), scriptStep(link.Header{Kind: frameGoodbye}, nil)},
	} {
		f.Add(slices.Concat(seed...))
	}
	e := quietEndpoint(f)
	f.Fuzz(func(t *testing.T, script []byte) {
		// Each buffer lies between bytes that the peer may neither see nor change.
		memory := bytes.Repeat([]byte{secret}, 11*size)
		part := func(i int) []byte { return memory[(2*i+1)*size:][:size] }
		clear(part(0))
		clear(part(3))
		regions := map[Handle]*Region{readable: exposeBytes(t, e, part(0), Readable), writable: exposeBytes(t, e, part(1), Writable)}
		e.engine.Do(func(engine.Control) {
			e.engine.transfers = transferTable{}
			for handle, region := range regions {
				delete(e.engine.regions, region.handle)
				region.handle, e.engine.regions[handle] = handle, region
			}
		})
		p, all, ctx := playPeer(t, e), []Extent{{Count: size}}, t.Context()
		calls := []<-chan error{goCall(func() error { return p.conn.Read(ctx, mem.Of(part(2)), all) })}
		p.expect(frameRead)
		calls = append(calls, goCall(func() error { return p.conn.Write(ctx, all, mem.Of(part(3))) }))
		p.expect(frameWrite)
		calls = append(calls, goCall(func() error { return p.conn.Send(ctx, mem.Of(make([]byte, 2*size)), 0) }))
		p.expect(frameOffer)
		calls = append(calls, goCall(func() error {
			_, err := p.conn.Recv(ctx, mem.Of(part(4)), AnyTag)
			return err
		}))

		p.run(script)
		p.hangUp()
		for _, result := range calls {
			select {
			case <-result:
			case <-time.After(playPatience):
				require.FailNow(t, "a hang")
			}
		}
		require.NoError(t, errors.Join(regions[readable].Close(), regions[writable].Close()))
		for _, sent := range p.heard() {
			if sent.header.Kind == 0 || sent.header.Flags&flagInline != 0 {
				require.Equal(t, -1, bytes.IndexByte(sent.payload, secret), "the peer has read beyond its rights")
			}
		}
		for i := 0; i < len(memory); i += 2 * size {
			require.Equal(t, size, bytes.Count(memory[i:][:size], []byte{secret}), "a write beyond a buffer")
		}
		require.Equal(t, 2*size, bytes.Count(part(0), []byte{0})+bytes.Count(part(3), []byte{0}), "a write to a source")
		e.engine.Do(func(engine.Control) {
			assert.Len(t, e.engine.peers, 1)
			assert.Zero(t, e.engine.calls+e.engine.services)
		})
	})
}

func TestARoundPollsOnlyThePeersThatAreStillNeeded(t *testing.T) {
	p := playPeer(t, quietEndpoint(t))
	e, peer := p.endpoint.engine, p.conn.pair.port.peer
	polls := func() (polled bool) {
		e.sweepDue.Store(false)
		p.next = func(link.Sink) error { polled = true; return nil }
		e.progress()
		p.next = nil
		return polled
	}
	e.Do(func(engine.Control) {
		peer.need()
		assert.True(t, polls())
		peer.pending--
		// The background goroutine may ask for a sweep at any moment, but not three times in a row.
		assert.Contains(t, []bool{polls(), polls(), polls()}, false)
	})
}
