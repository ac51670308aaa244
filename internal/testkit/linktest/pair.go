// Package linktest tests Links without an engine. [Run] holds a kind of Link to the
// contract in package link, and a [Pair] serves the tests of a Link's own parts.
//
// The test's goroutine stands in for the engine's lock: it alone calls the Links.
package linktest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
)

// patience bounds every wait. It is long, since only a failing test uses it up.
const patience = 30 * time.Second

// A Setup says how to make a Pair.
type Setup struct {
	// Network is "tcp" or "unix".
	Network      string
	NewTransport func(link.Config) link.Transport
	// Config is that of both Ends. Connect fills in what a Transport cannot do without.
	Config link.Config
	// Remote has the Ends take each other for different hosts.
	Remote bool
	// Adjust, if set, may change what side 0 or 1 is told.
	Adjust func(side int, cfg *link.Config, peer *link.Peer)
	// Sockets, if set, replaces the listener and the connection that Connect makes
	// on this host.
	Sockets func() (listener net.Listener, dialled net.Conn)
}

// A Pair is the two Ends of a Link. A has dialled, and leads.
type Pair struct {
	A, B *End
	// Tick is the longest that Until sleeps. At zero only the Links end its sleep, so
	// that a lost wake-up fails the test. Links that wait for time to pass need a Tick.
	Tick time.Duration

	t        testing.TB
	watcher  *sock.Watcher
	listener net.Listener
	stop     context.CancelFunc
	server   errgroup.Group
	striped  atomic.Pointer[link.Striped] // B's Transport, for the server of an encrypted Pair
}

// Connect returns a Pair, which is closed when the test ends.
func Connect(t testing.TB, s Setup) *Pair {
	t.Helper()
	watcher, err := sock.NewWatcher()
	require.NoError(t, err)
	if s.Sockets == nil {
		s.Sockets = func() (net.Listener, net.Conn) { return localSockets(t, s.Network) }
	}
	listener, dialled := s.Sockets()
	ctx, stop := context.WithCancel(context.Background())
	p := &Pair{A: newEnd(t), B: newEnd(t), t: t, watcher: watcher, listener: listener, stop: stop}
	t.Cleanup(p.Close)
	var accepted net.Conn
	if s.Config.Encrypt {
		dialled, accepted = p.serveEncrypted(ctx, dialled)
	} else {
		accepted, err = listener.Accept()
		require.NoError(t, err)
	}

	var opening errgroup.Group
	for side, conn := range []net.Conn{dialled, accepted} {
		end := p.ends()[side]
		cfg, peer := s.config(end, watcher), s.peer(side, conn)
		if s.Adjust != nil {
			s.Adjust(side, &cfg, &peer)
		}
		end.crew = cpu.StartCrew(cfg.Workers, nil)
		cfg.Crew = end.crew
		end.Transport = s.NewTransport(cfg)
		opening.Go(func() (err error) {
			end.Link, err = end.Transport.Open(conn, peer)
			return err
		})
	}
	require.NoError(t, opening.Wait())
	if s.Config.Encrypt {
		striped := p.B.Transport.(link.Striped)
		p.striped.Store(&striped)
	} else {
		p.server.Go(func() error { return p.acceptLanes(ctx) })
	}
	return p
}

func localSockets(t testing.TB, network string) (net.Listener, net.Conn) {
	addr := "127.0.0.1:0"
	if network == "unix" {
		addr = "@linktest-" + rand.Text()
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(t.Context(), network, addr)
	require.NoError(t, err)
	conn, err := net.Dial(network, listener.Addr().String())
	require.NoError(t, err)
	return listener, conn
}

func (s Setup) config(end *End, watcher *sock.Watcher) link.Config {
	cfg := s.Config
	cfg.Logger = slog.New(slog.NewTextHandler(&end.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	cfg.Wake = watcher.Wake
	cfg.GPU = func() link.GPU { return nil }
	cfg.Lanes = cmp.Or(cfg.Lanes, 4)
	cfg.Timeout = cmp.Or(cfg.Timeout, patience)
	cfg.StallLimit = cmp.Or(cfg.StallLimit, patience)
	return cfg
}

func (s Setup) peer(side int, conn net.Conn) link.Peer {
	addr, _ := netip.ParseAddrPort(conn.RemoteAddr().String()) // a Unix socket has none
	peer := link.Peer{ID: 1 - side, Dialled: side == 0, Leads: side == 0, Addr: addr, SameHost: !s.Remote, Greet: greet}
	if s.Config.Encrypt {
		peer.Greet = greetEncrypted
	}
	return peer
}

// A greeting stands in for the handshake of a lane.
type greeting struct {
	Index int64
	Token uint64
}

func greet(_ context.Context, conn net.Conn, index int, token uint64) (net.Conn, error) {
	if err := binary.Write(conn, binary.BigEndian, greeting{int64(index), token}); err != nil {
		return nil, err
	}
	_, err := io.ReadFull(conn, make([]byte, 1))
	return conn, err
}

// acceptLanes passes further connections to B's Transport until ctx ends.
func (p *Pair) acceptLanes(ctx context.Context) error {
	striped, ok := p.B.Transport.(link.Striped)
	for ok && ctx.Err() == nil {
		conn, err := p.listener.Accept()
		if err != nil { // the Pair is closing, or a test has used up the descriptors
			time.Sleep(time.Millisecond)
			continue
		}
		p.server.Go(func() error {
			unwatch := context.AfterFunc(ctx, func() { conn.Close() })
			var g greeting
			err := binary.Read(conn, binary.BigEndian, &g)
			if err == nil {
				_, err = conn.Write([]byte{0})
			}
			unwatch()
			if err != nil {
				return conn.Close()
			}
			striped.AcceptLane(ctx, conn, 0, int(g.Index), g.Token)
			return nil
		})
	}
	return nil
}

func (p *Pair) ends() [2]*End { return [2]*End{p.A, p.B} }

// Step polls both Ends once, and reports whether anything moved.
func (p *Pair) Step(thorough bool) bool {
	movedA := p.A.Poll(thorough)
	movedB := p.B.Poll(thorough)
	return movedA || movedB
}

// Until polls and sleeps as an engine does, until done reports true. It fails the
// test if a Link breaks first, or if that takes too long.
func (p *Pair) Until(what string, done func() bool) {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for thorough := true; ; {
		moved := p.Step(thorough)
		if done() {
			return
		}
		for _, end := range p.ends() {
			require.NoError(p.t, end.Err, "a Link broke while waiting for %s\n%s", what, end.Log())
		}
		if !moved {
			p.sleep(cmp.Or(p.Tick, patience))
		}
		if time.Now().After(deadline) {
			require.FailNow(p.t, "gave up waiting for "+what, "A:\n%s\nB:\n%s", p.A.Log(), p.B.Log())
		}
		thorough = !moved
	}
}

func (p *Pair) sleep(limit time.Duration) {
	defer p.watcher.Clear()
	for _, end := range p.ends() {
		if end.Link != nil && !end.Paused && !end.Link.Watch(p.watcher) {
			runtime.Gosched()
			return
		}
	}
	p.watcher.Wait(limit)
}

// Finish waits for the Transfers, and checks every byte of them.
func (p *Pair) Finish(transfers ...*Transfer) {
	p.t.Helper()
	for _, tr := range transfers {
		p.Until("a transfer", tr.Complete)
		tr.Check()
	}
}

// Close closes the Links and their Transports. It may be called again.
func (p *Pair) Close() {
	p.stop()
	p.listener.Close()
	_ = p.server.Wait()
	p.A.Close()
	p.B.Close()
	p.watcher.Close()
}
