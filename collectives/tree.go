// The binomial tree. The ranks that hold a block double in each round, and a reduction
// takes the same tree backwards. With a block for each rank, the most bytes go between
// adjacent ranks, which are the likeliest to be near each other. If P is a power of two,
// the trees together are recursive halving and doubling, with lg P peers for each rank.
// Otherwise they are Bruck's pattern, with 2 lg P.
//
// Cost: lg P hops, and n(P-1)/P bytes from each rank. AllReduce takes twice that. The
// root of a Broadcast or Reduce moves n lg P bytes.
//
// Source: Thakur, Rabenseifner and Gropp, "Optimization of collective communication
// operations in MPICH", 2005.

package collectives

import "github.com/goccl/goccl/internal/call"

var tree = method{algorithm: Tree, build: func(b *builder) { b.follow(binomial{}) }, load: treeLoad}

// besideFirst is the part of a second child's work that workers do while they serve the first.
const besideFirst = 0.9

type binomial struct{}

// member returns the rank at a place in the owner's tree.
func (binomial) member(b *builder, owner, at int) int {
	if isPowerOfTwo(b.size) {
		return owner ^ at
	}
	return (owner + at) % b.size
}

func (t binomial) collect(b *builder, block, owner int) {
	for gap := 1; gap < b.size; gap *= 2 {
		for at := 0; at+gap < b.size; at += 2 * gap {
			b.merge(t.member(b, owner, at+gap), t.member(b, owner, at), block, owner)
		}
	}
	if b.rank == owner {
		b.complete(block)
	}
}

func (t binomial) spread(b *builder, block, owner int) {
	for gap := 1 << lg(b.size) / 2; gap > 0; gap /= 2 {
		for at := 0; at+gap < b.size; at += 2 * gap {
			b.pass(t.member(b, owner, at), t.member(b, owner, at+gap), block)
		}
	}
}

func treeLoad(m *model, kind call.Kind, nbytes float64) load {
	if kind.Rooted() {
		children := m.rounds()
		if m.isLoopback() && !m.GPUs && m.Cores >= coresForWorkers && nbytes > unasked {
			children = max(1, children-besideFirst)
		}
		l := m.flow(kind, nbytes, children, m.rounds(), 0)
		l.wire = m.fromAll(l.wire)
		return l
	}
	return m.passes(kind, nbytes, load{
		hops: m.rounds(), messages: m.ranks - 1, wire: m.fromAll(m.others(nbytes)), block: nbytes / m.ranks,
		relays: m.ranks > 2, manyPeers: true,
	})
}
