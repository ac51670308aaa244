package rendezvous

import (
	"net"
	"net/netip"
)

// A listing is what a rank announces.
type listing struct {
	// ip is the address from which the rank reaches the seed. It is the zero Addr
	// for a rank that listens on every address of rank 0's own host: such a rank
	// may have come over loopback or a bridge that other hosts cannot use, so
	// each reader fills in an address of that host that works for it.
	ip   netip.Addr
	port uint16
	card []byte
}

// A sheet is the roster as it travels, the same for all ranks.
type sheet struct {
	id [16]byte
	// home is an address of rank 0's host: one that other hosts have reached it
	// at, if the job has any.
	home     netip.Addr
	listings []listing
}

// seenFrom returns the roster for a reader that reaches the seed at seedIP.
func (s sheet) seenFrom(seedIP netip.Addr) Roster {
	home := seedIP
	if seedIP.IsLoopback() {
		home = s.home
	}
	members := make([]Member, len(s.listings))
	for rank, l := range s.listings {
		ip := l.ip
		if !ip.IsValid() {
			ip = home
		}
		if ip.IsLinkLocalUnicast() {
			ip = ip.WithZone(seedIP.Zone()) // a zone names one of the reader's own NICs
		}
		members[rank] = Member{Addr: netip.AddrPortFrom(ip, l.port), Card: l.card}
	}
	return Roster{ID: s.id, Members: members}
}

func ipOf(addr net.Addr) netip.Addr { return addr.(*net.TCPAddr).AddrPort().Addr().Unmap() }

// withinHost reports whether both ends of conn are on this host.
func withinHost(conn net.Conn) bool {
	local := ipOf(conn.LocalAddr())
	return local.IsLoopback() || local == ipOf(conn.RemoteAddr())
}
