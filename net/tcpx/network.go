package tcpx

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/net/tcpx/internal/route"
)

// A network is what one rank's Links share.
type network struct {
	cfg   link.Config
	watch nicWatch
	// connect makes the connections of lanes. Tests play other networks through it.
	connect    func(context.Context, route.Route, netip.AddrPort, time.Duration) (net.Conn, error)
	ctx        context.Context
	stop       context.CancelFunc
	goroutines errgroup.Group
	devmem     *devmemState // nil if it is not in use
	splicers   int
	buffer     []byte // the scratch of whoever holds the Engine's lock

	mu    sync.Mutex
	links map[int]*peerLink
}

// NewTransport is for package p2p, which alone can name its types.
func NewTransport(cfg link.Config) link.Striped { return newNetwork(cfg) }

func newNetwork(cfg link.Config) *network {
	n := &network{cfg: cfg, connect: connect, links: make(map[int]*peerLink)}
	if cfg.Machine != nil {
		n.watch.up = cfg.Machine.NICs
	}
	n.watch.list.Store(n.selectAmong(n.watch.up))
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n
}

// Open implements link.Transport. conn becomes the control connection.
func (n *network) Open(conn net.Conn, peer link.Peer) (link.Link, error) {
	first, err := n.detach(conn, peer)
	if err != nil {
		return nil, err
	}
	l := &peerLink{net: n, peer: peer}
	l.control.use(first)
	if !peer.SameHost { // within a host there is no NIC to lose
		n.watch.start.Do(n.followNICs)
		l.openSession()
	}
	l.ctx, l.cancel = context.WithCancel(n.ctx)
	l.setup.conns = make(map[laneName]socket)
	return l, nil
}

func (n *network) expect(l *peerLink) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.links[l.peer.ID] = l
}

// forget closes the connections that a closing Link has not taken up.
func (n *network) forget(l *peerLink) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links[l.peer.ID] == l {
		delete(n.links, l.peer.ID)
	}
	l.setup.close()
}

func (n *network) scratch() []byte {
	if n.buffer == nil {
		n.buffer = make([]byte, scratchSize)
	}
	return n.buffer
}

// localFlight bounds the bytes in flight to a rank on this host. They wait in
// socket buffers, and are copied out again fastest while they are still in cache.
func (n *network) localFlight() int { return max(2+2*n.cfg.Workers, 8) * maxChunk }

// splicerFor returns the lane's Splicer. It returns nil if there is none to be had,
// and then the lane copies. Only the library's own staging memory may be spliced,
// since a socket can refer to it for longer than a call lasts.
func (n *network) splicerFor(ln *lane) *sock.Splicer {
	if ln.tx.splicer == nil && n.splicers < link.MaxSplicers { // failed attempts count too, so that they stop
		n.splicers++
		var err error
		if ln.tx.splicer, err = sock.NewSplicer(maxChunk); err != nil {
			n.cfg.Logger.Debug("no zero-copy sends", "reason", err)
		}
	}
	return ln.tx.splicer
}

// Close implements link.Transport.
func (n *network) Close() error {
	n.stop()
	_ = n.goroutines.Wait()
	return n.devmem.close()
}
