// Package enginetest runs p2p engines with no job above them. Their owner has the
// simplest rules: a peer whose link ends is dropped at once, and nobody pings.
package enginetest

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/collectives"
	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/p2p"
)

// An Engine is a p2p engine with its owner.
type Engine struct {
	engine.Engine
	// Peer is how other Engines reach this one.
	Peer engine.Peer
	// Lost receives what became of each peer that was dropped.
	Lost chan error

	id     int
	closed map[uint64]bool
	close  func() error
}

// New starts an Engine that listens on loopback, and closes it when the test ends.
// adjust, unless it is nil, may change its Config.
func New(t testing.TB, id int, adjust func(*engine.Config)) *Engine {
	e := &Engine{id: id, Lost: make(chan error, 64), closed: make(map[uint64]bool)}
	cfg := engine.Config{
		Owner: owner{e}, Self: id, Name: name, Card: engine.NewCard(), Logger: slog.New(slog.DiscardHandler),
		Timeout: 30 * time.Second, TickPeriod: 10 * time.Millisecond, EagerLimit: link.MaxPayload,
		Credentials: auth.NewCredentials([]byte("test"), ""), Admits: func(h auth.Hello) bool { return h.To == id },
		Links: link.Config{Lanes: 2, StallLimit: 30 * time.Second}, Seat: new(cpu.Seat),
		Stage: func(device.Identity) stage.Options {
			return stage.Options{Queue: device.QueueOptions{Holds: true}, PinnedBytes: 8 * stage.OutSlot, OutboxBytes: 2 * stage.GPUSlot, NUMA: -1}
		},
	}
	if adjust != nil {
		adjust(&cfg)
	}
	var err error
	e.Engine, err = p2p.NewEngine(cfg)
	require.NoError(t, err)
	e.close = sync.OnceValue(e.Engine.Close)
	t.Cleanup(func() { _ = e.Close() })

	tcp, err := auth.Listen(netip.MustParseAddr("127.0.0.1"), auth.PortRange{})
	require.NoError(t, err)
	listeners := []net.Listener{tcp}
	if engine.SharedMemory && !cfg.Sockets {
		unix, err := net.Listen("unix", cfg.Card.SocketName())
		require.NoError(t, err)
		listeners = append(listeners, unix)
	}
	e.Serve(listeners)
	e.Peer = engine.Peer{Addrs: []netip.AddrPort{tcp.Addr().(*net.TCPAddr).AddrPort()}, Card: cfg.Card}
	return e
}

func name(peer int) string { return fmt.Sprintf("peer %d", peer) }

// Close may be repeated.
func (e *Engine) Close() error { return e.close() }

// Meet introduces a peer.
func (e *Engine) Meet(id int, p engine.Peer) {
	p.Hello, p.Leads = auth.Hello{From: e.id, To: id}, e.id < id
	e.Do(func(c engine.Control) { c.AddPeer(id, p) })
}

// A Channel is an open channel of an Engine.
type Channel struct {
	engine.Channel
	e       *Engine
	id      uint64
	control engine.ChannelControl
}

// Open opens a channel. Its collectives treat each peer as a host, and check no order.
func (e *Engine) Open(id uint64, peers ...int) *Channel {
	facts := collectives.Facts{Force: collectives.Doubling}
	for i := range peers {
		facts.Hosts = append(facts.Hosts, []int{i})
	}
	ch := &Channel{e: e, id: id}
	s := &supervisor{ch: ch, planner: collectives.NewPlanner(facts, engine.Seat{Rank: slices.Index(peers, e.id)})}
	e.Do(func(c engine.Control) {
		ch.control = c.Channel(id)
		ch.Channel = ch.control.Open(peers, s)
	})
	return ch
}

// Control runs f under the Engine's lock.
func (ch *Channel) Control(f func(engine.ChannelControl)) {
	ch.e.Do(func(engine.Control) { f(ch.control) })
}

// Err returns why the Channel has failed, or nil.
func (ch *Channel) Err() (err error) {
	ch.Control(func(c engine.ChannelControl) { err = c.Err() })
	return err
}

// Close closes the Channel, and tells nobody.
func (ch *Channel) Close() {
	ch.Control(func(c engine.ChannelControl) {
		c.Close()
		ch.e.closed[ch.id] = true
	})
}

type owner struct{ e *Engine }

func (o owner) Unlinked(c engine.Control, peer int, cause error) {
	kind := fault.ErrPeerLost
	if errors.Is(cause, engine.ErrGoodbye) {
		kind = fault.ErrClosed
	}
	cause = fault.Blame(peer, kind, "%w", cause)
	c.Drop(peer, cause)
	o.e.Lost <- cause
}

func (o owner) DialFailed(c engine.Control, peer int, cause error) { o.Unlinked(c, peer, cause) }
func (o owner) Closed(_ engine.Control, _ int, id uint64) bool     { return o.e.closed[id] }
func (owner) Linked(engine.Control, int)                           {}
func (owner) TurnAway(int) []byte                                  { return nil }
func (owner) Message(engine.Control, int, []byte) error            { return nil }
func (owner) Tick(engine.Control, time.Duration)                   {}

type supervisor struct {
	ch      *Channel
	planner engine.Planner
	next    uint32
}

func (s *supervisor) Begin(c *engine.Call) (uint32, *engine.Schedule) {
	s.next++
	return s.next - 1, s.planner.Schedule(c)
}

func (s *supervisor) Mismatch(mine engine.Wait, theirs call.Signature) {
	s.ch.control.Fail(fault.Blame(mine.Peer, fault.ErrMismatch, "%v met %v", mine.Sig, theirs))
}

func (*supervisor) End(uint32, bool)                  {}
func (*supervisor) Early(int, uint32, call.Signature) {}
func (*supervisor) Failed(engine.Failure)             {}
func (*supervisor) Name(index int) string             { return name(index) }
