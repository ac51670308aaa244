package engine

import (
	"cmp"
	"net"
	"net/netip"
	"time"

	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/topology"
)

const (
	// TicksPerPing spaces an owner's pings.
	TicksPerPing = 4

	// defaultOutbox is the GPU memory from which peers and NICs read.
	defaultOutbox = 128 << 20
	// maxWorkers is one for each direction of eight connections.
	maxWorkers = 16
)

// A Setup makes an Engine's Config out of resolved Settings and the machine. Every owner
// sets its Engine up this way.
type Setup struct {
	Settings
	Tuning Tuning

	// Machine is nil for an Engine that will have no peer.
	Machine *topology.Machine
	// Request and NICs are set by SelectNICs.
	Request topology.Request
	NICs    topology.Selection
	// Listeners are set by Listen: the TCP one, and then any for shared memory.
	Listeners []net.Listener
	// Cores is how many the Engine has to itself, which may be none.
	Cores int
	// GPU is set for a rank that has named its GPU.
	GPU bool
}

// Listen opens the listeners, and returns the TCP port.
func (s *Setup) Listen(bind netip.Addr, ports auth.PortRange, card Card) (uint16, error) {
	tcp, err := auth.Listen(bind, ports)
	if err != nil {
		return 0, err
	}
	s.Listeners = append(s.Listeners, tcp)
	if s.SharedMemory() {
		if unix, err := net.Listen("unix", card.SocketName()); err != nil {
			s.Logger.Warn("no shared memory: ranks of this host use TCP", "reason", err)
		} else {
			s.Listeners = append(s.Listeners, unix)
		}
	}
	return tcp.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

// CloseListeners closes the listeners, whether or not an Engine has served them.
func (s *Setup) CloseListeners() {
	for _, l := range s.Listeners {
		l.Close()
	}
}

// SelectNICs picks the data NICs.
func (s *Setup) SelectNICs(request topology.Request) (err error) {
	s.Request = request
	s.NICs, err = s.Machine.Select(request)
	return err
}

// NICNames returns the names of the data NICs.
func (s *Setup) NICNames() (names []string) {
	for _, nic := range s.NICs.Local {
		names = append(names, nic.Name)
	}
	return names
}

// Workers returns how many goroutines move bulk data beside the caller.
func (s *Setup) Workers() int {
	if s.Tuning.Workers != 0 {
		return max(s.Tuning.Workers, 0)
	}
	// One core is the caller's. Waking a single worker costs transfers of 1 MiB from host memory
	// more than it gains. Those of a GPU come in long rows of large chunks.
	if spare := s.Cores - 1; spare > 1 || spare == 1 && s.GPU {
		return min(spare, 2*s.Conns, maxWorkers)
	}
	return 0
}

// pingsSpan returns the time in which a running peer answers four pings on a busy link.
func pingsSpan(timeout time.Duration) time.Duration {
	return min(max(timeout, 16*time.Millisecond), 4*time.Second)
}

// TickPeriod returns the time between an owner's ticks.
func TickPeriod(timeout time.Duration) time.Duration { return pingsSpan(timeout) / (4 * TicksPerPing) }

// Complete fills in the parts of cfg that follow from the Setup. The owner has set those
// that say who the peers are, the Seat, Stage and Links.HostRanks.
func (s *Setup) Complete(cfg *Config) {
	cfg.Sockets, cfg.Logger = !s.SharedMemory(), s.Logger
	cfg.Timeout, cfg.TickPeriod = s.Timeout, TickPeriod(s.Timeout)
	cfg.EagerLimit = cmp.Or(s.Tuning.EagerLimit, link.MaxPayload)

	links := &cfg.Links
	links.Lanes, links.Workers = s.Conns, s.Workers()
	links.Machine, links.Request, links.Rediscover = s.Machine, s.Request, topology.Discover
	links.StallLimit, links.SingleCopy = pingsSpan(s.Timeout), s.Tuning.SingleCopy
	links.NoPeerAccess = s.PeerAccess == "off"
	if len(s.Listeners) > 0 {
		links.Listener, _ = s.Listeners[0].(*net.TCPListener)
	}
	if len(s.NICs.Local) > 0 {
		links.CPUs = s.Machine.CPUsNear(s.NICs.Local[0])
	}
}

// StageOptions returns the options for staging on a GPU, which other processes may share.
func (s *Setup) StageOptions(shared bool) stage.Options {
	opts := stage.Options{
		Queue:       device.QueueOptions{DriverCopies: s.Unpack == "copy", Resident: !shared, Holds: true},
		PinnedBytes: s.PinnedBytes, OutboxBytes: cmp.Or(s.Tuning.Outbox, defaultOutbox), NUMA: topology.Unknown,
	}
	if len(s.NICs.Local) > 0 {
		opts.NUMA = s.NICs.Local[0].NUMA
	}
	return opts
}

// DevmemOptions returns the options for an Engine that may have so many peers on other
// hosts. They are nil if devmem TCP is of no use.
func (s *Setup) DevmemOptions(remotePeers int) *link.DevmemOptions {
	if s.Machine == nil || s.Devmem == "off" || s.Devmem == "auto" && remotePeers == 0 {
		return nil
	}
	return &link.DevmemOptions{BounceBytes: s.Tuning.Bounce, Peers: remotePeers, HostRanks: 1, RanksPerGPU: 1, Require: s.Devmem == "require"}
}
