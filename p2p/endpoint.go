package p2p

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/stage"
)

// selfID is the number under which an Endpoint's engine knows itself.
const selfID = 0

// An Endpoint is one process's place among peers that come and go. It dials and accepts
// Conns, and exposes memory to them. Its methods are safe from any goroutine.
type Endpoint struct {
	site   site
	engine *localEngine
	close  func() error
	nearby atomic.Int32 // Conns through shared memory

	// The engine's lock guards the rest.
	conns      map[int]*Conn // by peer, until the peer is forgotten
	lastID     int
	unaccepted []*Conn       // that peers have dialled, the oldest first, with or without a link
	news       chan struct{} // closed and replaced when Accept may have something to do
	ticks      int
	closed     bool
}

// Listen makes an Endpoint that listens at "host:port". Port 0 picks one. With no host, as
// in ":0", it listens on every address and spreads data over the NICs near its GPU or its
// CPUs. With a host it uses that address alone.
func Listen(addr string, cfg Config) (*Endpoint, error) {
	e, err := listen(addr, cfg)
	return e, callError("Listen", err)
}

func listen(addr string, cfg Config) (*Endpoint, error) {
	e := &Endpoint{conns: make(map[int]*Conn), news: make(chan struct{})}
	s := &e.site
	err := s.open(addr, cfg)
	if err != nil {
		return nil, err
	}
	if e.engine, err = newEngine(e.engineConfig()); err != nil {
		s.CloseListeners()
		return nil, err
	}
	e.close = sync.OnceValue(e.shutDown)
	if s.gpu != nil {
		remotePeers := math.MaxInt
		if s.bind.IsLoopback() {
			remotePeers = 0
		}
		if err := e.engine.Register(s.gpu, s.DevmemOptions(remotePeers)); err != nil {
			return nil, errors.Join(err, e.close())
		}
	}
	e.engine.Serve(s.Listeners)
	return e, nil
}

func (e *Endpoint) engineConfig() engine.Config {
	s := &e.site
	cfg := engine.Config{
		Owner: (*owner)(e), Self: selfID, Name: e.peerName, Card: s.card,
		Credentials: s.creds, Admits: e.admits, Handle: e.answerDial,
		Rejected: func(remote net.Addr, reason error) {
			s.Logger.Debug("dropped a connection", "from", remote, "reason", reason)
		},
		// There is no telling which other processes use the GPU.
		Stage: func(device.Identity) stage.Options { return s.StageOptions(true) },
		Seat:  &cpu.Seat{Crowded: runtime.NumCPU() == 1},
	}
	cfg.Links.HostRanks = func() int { return int(e.nearby.Load()) + 1 }
	s.Complete(&cfg)
	return cfg
}

func (e *Endpoint) peerName(id int) string {
	if c := e.conns[id]; c != nil {
		return c.addr
	}
	return "a peer"
}

// Addr returns the "host:port" that peers dial.
func (e *Endpoint) Addr() string { return e.site.addr }

// Accept returns the next Conn that a peer has dialled, which may have ended since. A
// peer need not wait for this to Read, Write or Send. While 256 live Conns wait to be
// accepted, further peers are refused, so an Endpoint that only exposes memory must call
// Accept too.
func (e *Endpoint) Accept(ctx context.Context) (*Conn, error) {
	if ctx == nil {
		return nil, callError("Accept", errNilContext)
	}
	for ctx.Err() == nil {
		c, news, err := e.nextConn()
		if c != nil || err != nil {
			return c, callError("Accept", err)
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
	return nil, callError("Accept", ctx.Err())
}

// nextConn takes the oldest Conn that can be accepted, or says how to wait for one.
func (e *Endpoint) nextConn() (c *Conn, news <-chan struct{}, err error) {
	e.engine.mu.Lock()
	defer e.engine.mu.Unlock()
	if e.closed {
		return nil, nil, errEndpointClosed
	}
	if i := slices.IndexFunc(e.unaccepted, (*Conn).wasLinked); i >= 0 {
		c = e.unaccepted[i]
		e.unaccepted = slices.Delete(e.unaccepted, i, i+1)
	}
	return c, e.news, nil
}

func (e *Endpoint) wakeAccept() {
	close(e.news)
	e.news = make(chan struct{})
}

var errEndpointClosed = fmt.Errorf("%w: the Endpoint was closed", fault.ErrClosed)

// Close closes the Endpoint with all its Conns and Regions. It waits, for at most the
// timeout, until the peers have taken what was sent to them. It may be repeated.
func (e *Endpoint) Close() error { return callError("Close", e.close()) }

func (e *Endpoint) shutDown() error {
	e.engine.Do(func(engine.Control) {
		e.closed, e.unaccepted = true, nil
		e.wakeAccept()
		for _, c := range e.conns {
			c.close(errEndpointClosed)
		}
		for _, pr := range e.engine.pairs() {
			pr.close(errEndpointClosed)
		}
		for _, r := range e.engine.regions {
			r.withdraw()
		}
	})
	err := e.engine.Close()
	e.site.CloseListeners()
	return err
}
