// The direct algorithm. Each block goes straight to the ranks that need it. In a reduction
// the block's owner holds all contributions before it reduces them, in rank order and with
// one rounding, so the result depends on the inputs alone.
//
// Cost: one hop, and n(P-1)/P bytes from each rank, to P-1 peers. AllReduce takes twice
// that. The root of a Broadcast or Reduce moves n(P-1) bytes. Reductions take P-1 slots.
//
// Source: Thakur, Rabenseifner and Gropp, "Optimization of collective communication
// operations in MPICH", 2005, for AllToAll. Its AllReduce is known as "two-shot" on GPUs.

package collectives

import (
	"slices"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

var (
	direct         = method{algorithm: Direct, build: buildDirect, load: directLoad}
	directToRoot   = method{algorithm: Direct, build: buildGatherOrScatter, load: directLoad}
	directExchange = method{algorithm: Direct, build: buildExchange, load: directLoad}
)

func buildDirect(b *builder) {
	b.follow(star{})
	if b.kind.Reduces() {
		b.maxSlots = b.size - 1
	}
}

// A star joins a block's owner to every other rank.
type star struct{}

func (star) collect(b *builder, block, owner int) {
	if b.rank != owner {
		b.send(owner, block, src(block))
		return
	}
	b.foldInRankOrder(block, b.size)
}

// foldInRankOrder receives a block from each of the first so many ranks, and reduces them into Dst.
func (b *builder) foldInRankOrder(block, ranks int) {
	parts := make([]engine.Region, ranks)
	for rank := range parts {
		if rank == b.rank {
			parts[rank] = src(block)
			continue
		}
		parts[rank] = b.scratch()
		b.recv(rank, block, parts[rank])
	}
	if ranks > 1 {
		b.fold(block, parts)
		return
	}
	b.value[block] = parts[0]
	b.complete(block)
}

func (star) spread(b *builder, block, owner int) {
	for hops := 1; hops < b.size; hops++ {
		b.pass(owner, (owner+hops)%b.size, block)
	}
}

func buildGatherOrScatter(b *builder) {
	for rank := range b.size {
		switch {
		case rank == b.root && rank == b.rank:
			b.settle(rank)
		case rank == b.root:
		case b.kind == call.Gather:
			b.pass(rank, b.root, rank)
		default:
			b.pass(b.root, rank, rank)
		}
	}
	if b.kind == call.Gather {
		b.takeInTurn(engine.Recv)
	} else {
		b.takeInTurn(engine.Send)
	}
}

// buildExchange has each rank send to the one so many places ahead, and receive from the
// one as far behind. At each distance every rank is then one sender's target.
func buildExchange(b *builder) {
	b.settle(b.rank)
	ranks := newCircle(b.hosts)
	for hops := 1; hops < b.size; hops++ {
		to, from := ranks.after(b.rank, hops), ranks.after(b.rank, b.size-hops)
		b.send(to, to, src(to))
		b.recv(from, from, dst(from))
	}
	b.takeInTurn(engine.Recv)
}

// takeInTurn makes the sends to, or the receives from, other hosts wait for earlier ones, so
// that only a few are open at once. A long message is not sent before its receive is open,
// and so senders do not pile onto this rank's port.
func (b *builder) takeInTurn(action engine.Action) {
	if b.peers == 0 {
		return
	}
	own := b.hosts[slices.IndexFunc(b.hosts, func(ranks []int) bool { return slices.Contains(ranks, b.rank) })]
	var open []int
	for i, step := range b.Steps {
		if step.Action != action || slices.Contains(own, step.Peer) {
			continue
		}
		open = append(open, i)
		if len(open) > int(b.peers) {
			b.await(i, open[0])
			open = open[1:]
		}
	}
}

// linksToAll is P-1 messages. Beyond 16 ranks it is more, since a link to every rank
// then has a cost in itself: its memory falls out of the cache, and it must be polled.
func (m *model) linksToAll() float64 { return (m.ranks - 1) * max(1, m.ranks/16) }

func directLoad(m *model, kind call.Kind, nbytes float64) load {
	var l load
	if kind == call.Broadcast || kind == call.Reduce {
		l = m.flow(kind, nbytes, m.ranks-1, 1, 0)
	} else {
		toOtherHosts := nbytes * (m.ranks - m.perHost) / m.ranks
		l = m.passes(kind, nbytes, load{hops: 1, messages: m.linksToAll(), wire: m.fromAll(toOtherHosts), block: nbytes / m.ranks})
		l.converges = kind == call.AllToAll || kind == call.AllToAllV || kind.Rooted()
		l.uneven = kind == call.AllToAllV
	}
	l.manyPeers = true
	if kind.Reduces() {
		l.steps, l.copied = 1, l.reduced // contributions are stored before they are reduced
		if kind == call.Reduce && !m.GPUs {
			l.steps = m.ranks - 1 // its root does nothing else, so the handling of each shows
		}
	}
	return l
}
