package tcpx

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/net/tcpx/internal/route"
)

// Lanes are made when a Link first has bulk data. The two sides swap their lists of
// NICs, the side that dialled the link dials a round of lanes, and says which connections
// count. Each lane belongs on one route, a pair of NICs. If that does not connect, the
// lane takes a detour.
//
// Later rounds dial the lanes that are dead or off their route: after a while, and at
// once when either side has a new NIC. The new connection succeeds the old one, which
// is ended like a dead one, so that what it has not delivered is sent again.

const (
	// The time between rounds doubles within these bounds.
	leastPause, mostPause = time.Second, 320 * time.Second
	// redialAfter is the least time between a lane's death and its replacement.
	redialAfter = 10 * time.Second
	// mostAddresses keeps a nicsRecord within the size of a record.
	mostAddresses = 256
)

type setup struct {
	told   *nicList // what the peer has been sent; nil until lanes are wanted
	theirs nicsRecord
	ready  bool  // the lanes exist, as far as they could be made
	unmet  error // why they lack the devmem that is required
	// successors wait, by lane, until the peer has said how far the old connection got.
	successors map[int]socket

	// Only the side that dials uses these.
	dialing bool
	round   uint64
	wanted  []route.Route // where each lane belongs, as of the latest round
	taken   []route.Route // the way that each lane's connection took
	redial  time.Time     // when the next round is due; zero if none is
	pause   time.Duration // before that round

	// Guarded by the network's lock.
	conns   map[laneName]socket // made, and not yet taken up; nil once the Link is closed
	outcome []dialled           // by lane, once a round of dialling is over
	failed  map[route.Route]bool
}

// A nicsRecord is the body of a recordNICs.
type nicsRecord struct {
	Endpoints []route.Endpoint
	// Addrs are all of the sender's addresses. If the one at which it is reached is not
	// among them, NAT or a proxy lies between.
	Addrs []netip.Addr
}

type laneName struct {
	number int
	token  uint64
}

func (n laneName) round() uint64 { return n.token >> laneRoundShift }

// postpone plans a round for a lane that has just died.
func (s *setup) postpone() {
	if s.redial.IsZero() {
		s.pause = max(s.pause, redialAfter)
		s.redial = time.Now().Add(s.pause)
	}
}

// isBound reports whether an address is that of a NIC which is bound for devmem.
func (r *nicsRecord) isBound(addr netip.Addr) bool {
	return slices.ContainsFunc(r.Endpoints, func(e route.Endpoint) bool { return e.Bound && e.Addr.Addr() == addr })
}

// hurry plans a round for now, since a NIC has come up.
func (s *setup) hurry() { s.redial, s.pause = time.Now(), 0 }

func (s *setup) dropConns(unwanted func(laneName) bool) {
	for name, conn := range s.conns {
		if unwanted(name) {
			conn.close()
			delete(s.conns, name)
		}
	}
}

// close closes the connections that no lane has. It needs the network's lock.
func (s *setup) close() {
	s.dropConns(func(laneName) bool { return true })
	for _, conn := range s.successors {
		conn.close()
	}
	s.conns, s.successors = nil, nil
}

// dials reports whether this side dials the lanes. The side that dialled the link does,
// since only it is known to have a way to the other's listener.
func (l *peerLink) dials() bool { return l.peer.Dialled }

// wantLanes sets up lanes, and reports whether that is over.
func (l *peerLink) wantLanes() bool {
	if l.setup.told == nil {
		l.net.expect(l)
		l.tellNICs()
	}
	return l.setup.ready
}

func (l *peerLink) tellNICs() {
	list := l.net.nics()
	l.setup.told = list
	record := nicsRecord{Endpoints: list.endpoints[:min(len(list.endpoints), mostAddresses)]}
	for _, nic := range list.all {
		for _, prefix := range nic.Addrs {
			record.Addrs = append(record.Addrs, prefix.Addr())
		}
	}
	if len(record.Addrs) > mostAddresses {
		record.Addrs = nil
	}
	body, _ := json.Marshal(record)
	l.control.put(recordNICs, 0, body)
}

// describeNICs returns this side's data NICs, for the body of a recordSession.
func (n *network) describeNICs() []byte {
	endpoints := n.nics().endpoints
	body, _ := json.Marshal(endpoints[:min(len(endpoints), mostAddresses)])
	return body
}

func (l *peerLink) onNICs(body []byte) error {
	var theirs nicsRecord
	if json.Unmarshal(body, &theirs) != nil || len(theirs.Endpoints) > mostAddresses {
		return errBadShape
	}
	l.setup.theirs, l.session.theirNICs = theirs, theirs.Endpoints
	l.wantLanes()
	l.setup.hurry()
	l.dialIfDue()
	return nil
}

// replaceLanes tells the peer of new NICs, and starts a round once it is time. It does
// not wait for data to send, since all of that may be the peer's.
func (l *peerLink) replaceLanes() {
	s := &l.setup
	if s.told != nil && s.told != l.net.nics() && !l.peer.SameHost {
		l.tellNICs()
		if s.round > 0 { // else the peer's list is still to come, and starts the first
			s.hurry()
		}
	}
	l.dialIfDue()
}

func (l *peerLink) dialIfDue() {
	s := &l.setup
	if !s.redial.IsZero() && l.dials() && !s.dialing && len(s.successors) == 0 && !time.Now().Before(s.redial) {
		l.dialLanes()
	}
}

// alive reports whether a lane has a connection that works.
func (l *peerLink) alive(number int) bool {
	return l.setup.ready && l.lanes[number] != nil && !l.lanes[number].dead
}

// dialLanes dials, in the background, the lanes that are missing or off their route.
func (l *peerLink) dialLanes() {
	s, n := &l.setup, l.net
	s.redial = time.Time{}
	plans := l.plan()
	if !slices.ContainsFunc(plans, func(tries []try) bool { return len(tries) > 0 }) {
		return
	}
	s.dialing = true
	s.round++
	round, outcome := s.round, make([]dialled, len(plans))
	var dials errgroup.Group
	for number, tries := range plans {
		dials.Go(func() error {
			outcome[number] = l.dialLane(number, round, tries)
			return nil
		})
	}
	n.goroutines.Go(func() error {
		_ = dials.Wait()
		n.mu.Lock()
		s.outcome = outcome
		n.mu.Unlock()
		n.cfg.Wake()
		return nil
	})
}

// plan gives each lane its route, and returns by lane the ways to dial it in this round.
func (l *peerLink) plan() [][]try {
	s, cfg := &l.setup, &l.net.cfg
	if s.wanted == nil {
		s.wanted, s.taken, s.failed = make([]route.Route, cfg.Lanes), make([]route.Route, cfg.Lanes), make(map[route.Route]bool)
	}
	routes := route.Between(s.told.endpoints, s.theirs.Endpoints, l.peer.SameHost)
	plans := make([][]try, cfg.Lanes)
	for number := range plans {
		// A lane that has died on its route waits for that route: the others do its work.
		waits := s.ready && l.lanes[number] != nil && s.taken[number] == s.wanted[number]
		s.wanted[number] = route.Route{}
		if len(routes) > 0 {
			s.wanted[number] = routes[number%len(routes)]
		}
		switch taken := s.taken[number]; {
		case !l.alive(number):
			plans[number] = l.tries(number, !waits)
		case len(routes) == 0, l.lanes[number].devmem != nil, taken.To.Bound, s.theirs.isBound(l.lanes[number].path.remote):
			// It stays. GPU memory that either side has queued can leave by devmem lanes alone.
			s.wanted[number] = taken
		case taken != s.wanted[number]:
			plans[number] = l.tries(number, false)
		}
	}
	return plans
}

// tries returns the ways to dial a lane, best first.
func (l *peerLink) tries(number int, detours bool) []try {
	s, required := &l.setup, l.net.devmem.required()
	r, timeout, theirs := s.wanted[number], l.net.cfg.Timeout, s.theirs.Addrs
	byControl := try{connecting: routeTimeout, greeting: timeout, level: slog.LevelWarn}
	if l.peer.SameHost {
		byControl.connecting = timeout
	}
	// A proxy that takes any connection answers for a host that is not there, so the
	// handshake does not get the whole timeout either.
	direct := try{route: r, connecting: routeTimeout, greeting: min(timeout, 2*routeTimeout), level: slog.LevelWarn}
	if required {
		direct.greeting = timeout // the peer may have to bind a NIC first
	}
	// The addresses of a peer behind NAT may well mean nothing here. Data does not wait
	// for them: a later round tries them.
	hidden := len(theirs) > 0 && !slices.Contains(theirs, l.peer.Addr.Addr().Unmap().WithZone(""))
	if hidden {
		direct.level = slog.LevelInfo
	}
	switch {
	case !r.To.Addr.IsValid(), hidden && !required && !s.ready:
		return []try{byControl}
	case !detours:
		return []try{direct}
	}
	tries := []try{direct}
	if r.Bind { // by default any NIC answers ARP for any address, and then a bound socket hears nothing
		unbound := direct
		unbound.route.Bind, unbound.connecting = false, unboundTimeout
		tries = append(tries, unbound)
	}
	needsSpare := required && (!r.From.Bound || !r.To.Bound) // which the chipset may refuse to bind
	if crossing := route.Crossing(s.told.endpoints, s.theirs.Endpoints); needsSpare && len(crossing) > 0 {
		direct.route = crossing[number%len(crossing)]
		tries = append(tries, direct)
	}
	return append(tries, byControl)
}

// finishDialing names the connections of a round that is over, and takes them up.
func (l *peerLink) finishDialing() error {
	s := &l.setup
	l.net.mu.Lock()
	outcome := s.outcome
	s.outcome = nil
	l.net.mu.Unlock()
	if outcome == nil {
		return nil
	}
	s.dialing = false

	var body []byte
	tokens, unfinished := make([]uint64, len(outcome)), false
	for number, made := range outcome {
		tokens[number] = made.token
		body = le.AppendUint64(body, made.token)
		if made.token != 0 {
			s.taken[number] = made.route
		}
		unfinished = unfinished || s.taken[number] != s.wanted[number] || made.token == 0 && !l.alive(number)
	}
	l.control.put(recordLanes, 0, body)

	// To end the old connections is no reason for another round, as a lane's death is.
	redial, pause := s.redial, s.pause
	err := l.takeUp(tokens)
	s.redial, s.pause = redial, pause
	if s.redial.IsZero() {
		s.pause = min(max(2*s.pause, leastPause), mostPause)
		if unfinished {
			s.redial = time.Now().Add(s.pause)
		}
	}
	return err
}

func (l *peerLink) onLanes(body []byte) error {
	if l.dials() || len(body) != 8*l.net.cfg.Lanes || len(l.setup.successors) > 0 {
		return errBadShape
	}
	var tokens []uint64
	for b := range slices.Chunk(body, 8) {
		tokens = append(tokens, le.Uint64(b))
	}
	return l.takeUp(tokens)
}

// takeUp turns the named connections into lanes, or into their successors.
func (l *peerLink) takeUp(tokens []uint64) error {
	s := &l.setup
	if !s.ready {
		s.ready, l.lanes, s.successors = true, make([]*lane, len(tokens)), make(map[int]socket)
	}
	for number, token := range tokens {
		if token == 0 {
			continue
		}
		conn, ok := l.claim(laneName{number, token})
		if !ok {
			return errors.New("it named a data connection that was not made")
		}
		if old := l.lanes[number]; old != nil && !old.buried {
			s.successors[number] = conn
			l.kill(old)
		} else {
			l.addLane(number, conn)
		}
	}
	l.afterChange()
	return nil
}

// claim takes out a stored connection, and closes the lane's earlier ones.
func (l *peerLink) claim(name laneName) (conn socket, ok bool) {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	conn, ok = l.setup.conns[name]
	delete(l.setup.conns, name)
	l.setup.dropConns(func(old laneName) bool { return old.number == name.number && old.token < name.token })
	return conn, ok
}

// succeed gives a lane that has just been buried to its successor. The peer's next
// record may already be about the new connection. Without a successor the lane is lost.
func (l *peerLink) succeed(old *lane) {
	conn, ok := l.setup.successors[old.number]
	if !ok {
		l.net.cfg.Logger.Warn("a data connection is lost; its traffic goes another way",
			"peer", l.peer.Label(), "nic", old.stats.NIC, "connection", old.number, "reason", *old.err.Load())
		return
	}
	delete(l.setup.successors, old.number)
	l.addLane(old.number, conn)
	l.afterChange()
}

// afterChange looks at the lanes once a round's connections are all in use.
func (l *peerLink) afterChange() {
	if len(l.setup.successors) == 0 && !l.peer.SameHost {
		l.warnOfFasterNIC()
		l.judgeLanes()
	}
}

func (l *peerLink) addLane(number int, conn socket) {
	ln, nic := newLane(number, conn), l.net.nicOf(conn.local)
	if old := l.lanes[number]; old != nil {
		if old.stats.NIC == nic {
			ln.stats = old.stats
		} else {
			l.keepStats(old.stats)
		}
		old.path.lanes = slices.DeleteFunc(old.path.lanes, func(other *lane) bool { return other == old })
		l.paths = slices.DeleteFunc(l.paths, func(p *path) bool { return len(p.lanes) == 0 })
	}
	ln.stats.NIC = nic
	l.lanes[number] = ln

	i := slices.IndexFunc(l.paths, func(p *path) bool { return p.local == conn.local && p.remote == conn.remote })
	if i < 0 {
		i, l.paths = len(l.paths), append(l.paths, newPath(conn.local, conn.remote))
	}
	ln.path = l.paths[i]
	ln.path.lanes = append(ln.path.lanes, ln)
	l.net.cfg.Crew.Add(ln)
}

// keepStats keeps the counts of a lane that leaves its NIC, so that no count ever falls.
func (l *peerLink) keepStats(left link.ConnStats) {
	i := slices.IndexFunc(l.former, func(c link.ConnStats) bool { return c.NIC == left.NIC })
	if i < 0 {
		i, l.former = len(l.former), append(l.former, link.ConnStats{NIC: left.NIC})
	}
	sum := &l.former[i]
	sum.Sent += left.Sent
	sum.Received += left.Received
	l.sent += left.Sent
	l.received += left.Received
}
