package p2p

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/mem"
	"github.com/goccl/goccl/topology"
)

// Config configures an Endpoint. The zero value of each field is its default, and no
// GOCCL_ variable is read.
type Config struct {
	// Secret is the key that peers must share. Without one, it is the file goccl/key under
	// [os.UserConfigDir], which is made on first use. That needs a home directory, and the
	// same file on every host.
	Secret []byte
	// Encrypt encrypts and authenticates all that crosses a TCP socket, and turns off devmem
	// TCP. Both ends must agree.
	Encrypt bool
	// Device is the Endpoint's GPU. It picks the NICs and allows devmem TCP. GPU buffers
	// work without it too.
	Device mem.Device
	// Logger receives the Endpoint's log. If nil, warnings go to standard error.
	Logger *slog.Logger
	// Timeout is how long a peer may be silent, and Dial may take. The default is 30 seconds.
	Timeout time.Duration

	// Transport is "auto", or "tcpx" to use sockets within a host too.
	Transport string
	// Interfaces selects the data NICs, in the syntax of NCCL_SOCKET_IFNAME. By default
	// the machine's topology does. It is for an Endpoint that listens on every address.
	Interfaces string
	// Advertise is the host in [Endpoint.Addr], where peers need another, as behind NAT.
	Advertise string
	// Conns is the number of data connections in a Conn, 1 to 64. The default is 8. Both
	// ends must agree.
	Conns int

	// Unpack is "kernel", or "copy" for one driver copy per run of fragments.
	Unpack string
	// PeerAccess is "auto", or "off" to keep two GPUs of a host from reading each other's memory.
	PeerAccess string
	// Devmem is "auto", "off", or "require" to fail without devmem TCP.
	Devmem string
	// PinnedBytes bounds the pinned host memory that stages GPU transfers. The default is
	// 256 MiB and the least is 4 MiB.
	PinnedBytes int
}

// endpointsJob stands in for a job's name, so that ranks and Endpoints never meet.
const endpointsJob = "\x00endpoints"

// A site is where an Endpoint runs and listens, and all else that it needs for an engine.
type site struct {
	engine.Setup
	card  engine.Card
	creds auth.Credentials
	gpu   device.GPU // may be nil
	bind  netip.Addr // zero for every address
	port  uint16
	addr  string // what peers dial
}

// open checks cfg, and opens the listeners.
func (s *site) open(addr string, cfg Config) (err error) {
	s.Settings = engine.Settings{
		Transport: cfg.Transport, Unpack: cfg.Unpack, PeerAccess: cfg.PeerAccess, Devmem: cfg.Devmem, Conns: cfg.Conns,
		PinnedBytes: cfg.PinnedBytes, Encrypt: cfg.Encrypt, Timeout: cfg.Timeout, Logger: cfg.Logger,
	}
	if t := engine.EndpointTuning.Load(); t != nil {
		s.Tuning = *t
	}
	advertise, advertiseErr := parseHost("Config.Advertise", cfg.Advertise)
	if err := errors.Join(s.Resolve(), advertiseErr, s.useDevice(cfg.Device)); err != nil {
		return err
	}
	if err := s.resolveAddr(addr); err != nil {
		return err
	}
	if err := s.selectNICs(cfg.Interfaces); err != nil {
		return err
	}
	secret := cfg.Secret
	if len(secret) == 0 {
		if secret, err = auth.UserKey(); err != nil {
			return err
		}
	}
	s.creds = auth.NewCredentials(secret, endpointsJob).Encrypting(cfg.Encrypt)
	// Half of the cores are left to the program, and to peers on this host.
	s.Cores = (min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) + 1) / 2

	s.card = engine.NewCard()
	port, err := s.Listen(s.bind, auth.PortRange{First: s.port, Last: s.port}, s.card)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = syscall.EADDRINUSE // without the advice for ranks
	}
	if err != nil {
		return fmt.Errorf("listening at %s: %w", addr, err)
	}
	if advertise == "" {
		advertise = s.ownAddress().String()
	}
	s.port, s.addr = port, net.JoinHostPort(advertise, strconv.Itoa(int(port)))
	return nil
}

func (s *site) useDevice(d mem.Device) error {
	if d == nil {
		return nil
	}
	s.gpu = device.Of(d)
	if s.gpu == nil {
		return fault.Invalidf("Config.Device is not an open device")
	}
	return nil
}

// parseHost accepts a name or an address without a port, or nothing.
func parseHost(name, text string) (string, error) {
	host := strings.Trim(strings.TrimSpace(text), "[]")
	if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/ ") {
		return "", fault.Invalidf("%s=%q: want a host name or address, without a port", name, text)
	}
	return host, nil
}

func splitAddr(addr string) (host string, port uint16, err error) {
	host, portText, splitErr := net.SplitHostPort(strings.TrimSpace(addr))
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || strings.ContainsAny(host, "/ ") {
		return "", 0, fault.Invalidf("address %q: want host:port, such as node1:7000 or [fd00::1]:7000", addr)
	}
	return host, uint16(number), nil
}

// resolveAddr sets bind and port. Like package net, it prefers a name's IPv4 address.
func (s *site) resolveAddr(addr string) error {
	host, port, err := splitAddr(addr)
	s.port = port
	if err != nil || host == "" {
		return err
	}
	bind, err := netip.ParseAddr(host)
	if err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
		defer cancel()
		found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return fault.Invalidf("address %q: %w", addr, err)
		}
		bind = preferIPv4(found)
	}
	if !bind.IsUnspecified() {
		s.bind = bind.Unmap()
	}
	return nil
}

func preferIPv4(addrs []netip.Addr) netip.Addr {
	return addrs[max(slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() }), 0)].Unmap()
}

func (s *site) selectNICs(interfaces string) (err error) {
	if s.Devmem == "require" && s.gpu == nil {
		return fault.Invalidf("devmem TCP is required, but Config.Device names no GPU")
	}
	request := topology.Request{Control: s.bind}
	if s.gpu != nil {
		request.GPU = s.gpu.Identity().PCI
	}
	if request.Filter, err = topology.ParseFilter(interfaces); err != nil {
		return err
	}
	if s.Machine, err = topology.Discover(); err != nil {
		return err
	}
	// Peers can make data connections only where the Endpoint listens.
	if nic := s.boundNIC(); nic != nil && !nic.Loopback {
		if err := s.SelectNICs(request); err != nil {
			return err
		}
		if interfaces != "" && !slices.Equal(s.NICNames(), []string{nic.Name}) {
			return fault.Invalidf("Config.Interfaces=%q, but %v is on %s alone: to use other NICs, listen on every address, as with \":%d\"",
				interfaces, s.bind, nic.Name, s.port)
		}
		if request.Filter, err = topology.ParseFilter("=" + nic.Name); err != nil {
			return err
		}
	}
	return s.SelectNICs(request)
}

// boundNIC returns the NIC that has the one address at which the Endpoint listens, or nil.
func (s *site) boundNIC() *topology.NIC {
	for i, nic := range s.Machine.NICs {
		if slices.ContainsFunc(nic.Addrs, func(p netip.Prefix) bool { return p.Addr() == s.bind }) {
			return &s.Machine.NICs[i]
		}
	}
	return nil
}

// ownAddress returns the address at which peers are likeliest to reach the listener. Data
// NICs are often on networks of their own, so unless they were named the host's first NIC
// comes before them.
func (s *site) ownAddress() netip.Addr {
	if s.bind.IsValid() {
		return s.bind
	}
	nics := s.NICs.Local
	if !s.NICs.Named {
		nics = slices.Concat(s.Machine.NICs, nics)
	}
	for _, nic := range nics {
		if !nic.Loopback && (!nic.Internal || s.NICs.Named) && len(nic.Addrs) > 0 {
			var addrs []netip.Addr
			for _, prefix := range nic.Addrs {
				addrs = append(addrs, prefix.Addr())
			}
			return preferIPv4(addrs)
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
