package link

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/topology"
)

// A Transport makes Links out of connections that have passed the handshake.
type Transport interface {
	// Open takes over conn and closes it, also on failure. It may block, until the
	// peer has done the same or conn is closed.
	Open(conn net.Conn, peer Peer) (Link, error)
	// Close ends a Transport whose Links are closed.
	Close() error
}

// A Striped Transport gives each Link further connections, called lanes.
type Striped interface {
	Transport
	// AcceptLane takes over a connection for which the peer has called [Peer.Greet].
	AcceptLane(ctx context.Context, conn net.Conn, peer, index int, token uint64)
	// Register binds the GPU's memory to the NICs for devmem TCP, in each direction
	// that works. It must precede the first Link, and fails only if Require is set.
	Register(GPU, DevmemOptions) error
}

// A Parting Link wants to know when this side has said goodbye.
type Parting interface {
	// Part says that the peer is now expected to close the Link, so that weaker signs
	// of its going are enough.
	Part()
}

// Peer describes the other end of a Link.
type Peer struct {
	// ID names the peer in AcceptLane, and in logs unless it has a Name.
	ID   int
	Name string
	// Dialled is set on the side that dialled the connection, which also dials the lanes.
	Dialled bool
	// Leads is set on exactly one side, and breaks ties when both dial.
	Leads bool
	// Addr is the peer's listener, on the NIC of the connection.
	Addr netip.AddrPort
	// Addrs are all of the listener's addresses, for when that NIC fails.
	Addrs []netip.AddrPort
	// SameHost is set if the peer shares this side's network namespace.
	SameHost, SameProcess bool
	// Greet proves that a new connection belongs to this Link. The other side passes
	// it to AcceptLane, with index and token. Greet returns the connection to use from
	// then on, which may be encrypted.
	Greet func(ctx context.Context, conn net.Conn, index int, token uint64) (net.Conn, error)
}

// Label is how logs refer to the peer.
func (p *Peer) Label() slog.Value {
	if p.Name != "" {
		return slog.StringValue(p.Name)
	}
	return slog.IntValue(p.ID)
}

// Config configures a Transport.
type Config struct {
	Logger *slog.Logger
	// Timeout is how long a peer may take to answer a dial.
	Timeout time.Duration
	// Wake has the Links polled. It takes the engine's lock.
	Wake func()
	// GPU returns the engine's GPU, or nil if it has used none so far.
	GPU func() GPU

	// SingleCopy asks for single-copy reads in shared memory even where they are slow.
	SingleCopy bool
	// NoPeerAccess keeps one GPU from reading the memory of another.
	NoPeerAccess bool
	// HostRanks returns how many ranks share memory with this one, itself included. New
	// Links size their rings by it. Any goroutine may call it. If it is nil, there are few.
	HostRanks func() int

	// Encrypt says that all TCP connections come encrypted from their handshake.
	Encrypt bool

	// Lanes is the number of data connections in a Link.
	Lanes int
	// Request selects this side's data NICs on Machine. Without a Machine, lanes take
	// the control connection's way.
	Machine *topology.Machine
	Request topology.Request
	// Rediscover, unless it is nil, is called for a new Machine when a NIC has changed.
	Rediscover func() (*topology.Machine, error)
	// Listener, unless it is nil, is where peers dial this side. The Transport may listen
	// at its port on single NICs too, and passes each such listener to Serve. That admits
	// its connections like Listener's until ctx ends, and then closes it.
	Listener *net.TCPListener
	Serve    func(ctx context.Context, l net.Listener) error
	// Workers pump lanes and copy through shared memory, on CPUs if any are given.
	Workers int
	CPUs    []int
	// Crew is those workers, whom all of an engine's Transports share.
	Crew *cpu.Crew
	// StallLimit is how long a lane may deliver nothing while its peer is heard.
	StallLimit time.Duration
}

// MaxSplicers bounds a Transport's pipes, which cost two descriptors each and count
// towards a limit per user.
const MaxSplicers = 16
