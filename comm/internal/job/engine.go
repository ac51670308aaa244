package job

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/p2p"
)

// listen opens the listeners before any rank can know of them, and returns the TCP port.
func (j *Job) listen(bind netip.Addr) (uint16, error) {
	return j.setup.Listen(bind, j.ports, j.self.card.Card)
}

func (j *Job) hello(purpose auth.Purpose, to int) auth.Hello {
	return auth.Hello{Purpose: purpose, Roster: j.id, From: j.self.number, To: to}
}

func (j *Job) admits(h auth.Hello) bool {
	if h.From == auth.ToolRank && h.Roster == [16]byte{} { // a tool or a newcomer that knows only an address
		return h.Purpose == auth.Status || h.Purpose == auth.Roster || h.Purpose == auth.Gossip
	}
	return h.Roster == j.id && h.To == j.self.number && h.From != j.self.number && (h.From >= 0 || h.Purpose == auth.Status)
}

// handle takes the connections that are not the engine's own.
func (j *Job) handle(ctx context.Context, conn net.Conn, h auth.Hello) {
	switch h.Purpose {
	case auth.Status:
		j.answer(ctx, conn, h)
	case auth.Roster:
		j.answerKnock(ctx, conn, h.Token)
	case auth.Gossip:
		j.gossip.Serve(ctx, conn)
	default:
		conn.Close()
	}
}

func (j *Job) startEngine(begin func(*members)) (err error) {
	cfg := &j.cfg
	j.seat, j.inStep = j.findSeat()
	j.members = newMembers(j)
	j.setup.Cores, j.setup.GPU = j.cores(), cfg.GPU != nil
	j.engine, err = p2p.NewEngine(j.engineConfig(&j.setup))
	if err != nil {
		return err
	}
	// This precedes the first dial, since a link tells its peer which NICs are bound.
	if cfg.GPU != nil {
		err = j.engine.Register(cfg.GPU, j.devmemOptions())
	}
	j.engine.Do(func(c engine.Control) {
		m := j.members
		m.start(c, j.first)
		begin(m)
		m.machine.Start()
	})
	return err
}

func (j *Job) engineConfig(setup *engine.Setup) engine.Config {
	config := engine.Config{
		Owner: j.members, Self: j.self.number, Name: func(rank int) string { return fmt.Sprintf("rank %d", rank) },
		Card: j.self.card.Card, Credentials: j.creds, Admits: j.admits, Handle: j.handle, Rejected: j.rejected,
		Stage: func(gpu device.Identity) stage.Options { return j.setup.StageOptions(j.gpuIsShared(gpu.UUID)) },
		Seat:  j.seat, Observe: j.observe,
	}
	config.Links.HostRanks = func() int { return int(j.hostRanks.Load()) }
	setup.Complete(&config)
	return config
}

func (j *Job) peer(who member) engine.Peer {
	return engine.Peer{
		Addrs: who.addrs, Card: who.card.Card, Hello: j.hello(auth.Control, who.number),
		Leads: j.self.number < who.number, InStep: slices.Contains(j.inStep, who.number),
	}
}

func sharesHost(theirs, mine card) bool { return theirs.Host == mine.Host }

// devmemOptions returns nil if devmem TCP is of no use.
func (j *Job) devmemOptions() *link.DevmemOptions {
	hostRanks := j.count(sharesHost)
	opts := j.setup.DevmemOptions(len(j.first) - hostRanks)
	if opts == nil || len(j.first) == 1 {
		return nil
	}
	opts.HostRanks = hostRanks
	onGPU := make(map[[16]byte]int)
	for _, who := range j.first {
		if c := who.card; sharesHost(c, j.self.card) && c.hasGPU() {
			onGPU[c.GPU]++
			opts.RanksPerGPU = max(opts.RanksPerGPU, onGPU[c.GPU])
		}
	}
	return opts
}

// connect waits for the links to this rank's neighbours, over which news of failures travels.
func (j *Job) connect(ctx context.Context) (err error) {
	for nap := 50 * time.Microsecond; ; nap = min(2*nap, 10*time.Millisecond) {
		var done bool
		j.engine.Do(func(engine.Control) { done, err = j.members.connected(len(j.first)) })
		if done || err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		time.Sleep(nap)
	}
}

// Stats returns the counters by kind of call, and the traffic with each of the given ranks.
func (j *Job) Stats(ranks []int) (calls [call.Kinds]engine.CallStats, links []link.Stats) {
	j.engine.Do(func(c engine.Control) {
		calls = c.Stats()
		for _, rank := range ranks {
			links = append(links, c.Traffic(rank))
		}
	})
	return calls, links
}

// Workers returns how many goroutines move bulk data beside the caller.
func (j *Job) Workers() int { return j.setup.Workers() }

// SharedMemory reports whether ranks on one host talk through shared memory.
func (j *Job) SharedMemory() bool { return j.setup.SharedMemory() }

func (j *Job) nearby(who member) bool { return j.SharedMemory() && sharesHost(who.card, j.self.card) }

// NICs returns the names of this rank's data NICs.
func (j *Job) NICs() []string { return j.setup.NICNames() }

func (j *Job) rejected(remote net.Addr, reason error) {
	j.strangers.Add(1)
	j.cfg.Logger.Debug("dropped a connection", "from", remote, "reason", reason)
}

// Strangers counts the connections that failed the handshake.
func (j *Job) Strangers() int64 { return j.strangers.Load() }
