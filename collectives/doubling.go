// AllReduce by recursive doubling. In each round a rank swaps its whole partial result
// with a partner twice as far away as the last. Partners add the same two values, so all
// ranks get the same bits. Ranks beyond the last power of two hand their input to a
// partner first, and get the result from it.
//
// Cost: lg P hops, or one more unless P is a power of two, and n bytes from each rank
// in each hop.
//
// Source: Thakur, Rabenseifner and Gropp, "Optimization of collective communication
// operations in MPICH", 2005.

package collectives

import (
	"math/bits"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

var doubling = method{algorithm: Doubling, build: buildDoubling, load: doublingLoad}

func buildDoubling(b *builder) {
	rounds := bits.Len(uint(b.size)) - 1
	core := 1 << rounds
	b.Blocks, b.maxSlots = 1, rounds+1
	if b.rank >= core {
		b.send(b.rank-core, 0, src(0))
		b.pass(b.rank-core, b.rank, 0)
		return
	}
	spare := b.rank + core
	if spare < b.size {
		b.value[0] = b.scratch()
		b.recv(spare, 0, b.value[0], src(0))
	}
	for gap := 1; gap < core; gap *= 2 {
		// The sum must not overwrite the value that is still being sent.
		partial, sum := b.current(0), dst(0)
		if 2*gap < core || b.inPlace && partial.Buffer == engine.Src {
			sum = b.scratch()
		}
		b.send(b.rank^gap, 0, partial)
		b.recv(b.rank^gap, 0, sum, partial)
		b.value[0] = sum
	}
	b.complete(0)
	if spare < b.size {
		b.pass(b.rank, spare, 0)
	}
}

func doublingLoad(m *model, _ call.Kind, nbytes float64) load {
	rounds := bits.Len(uint(m.ranks)) - 1
	hops, messages, total := rounds, rounds, rounds<<rounds
	if spare := int(m.ranks) - 1<<rounds; spare > 0 {
		hops, messages, total = hops+2, messages+2, total+2*spare
	}
	sent := float64(messages) * nbytes
	l := load{
		hops: float64(hops), messages: float64(messages), sent: sent, reduced: sent, wire: m.fromAll(sent), block: nbytes,
		idle: 1 - float64(total)/max(1, float64(messages)*m.ranks),
	}
	// Where two GPUs read each other's memory, the copy costs no more than the ring's second launch.
	if readsPeer := m.ranks == 2 && m.hosts == 1 && !m.Sockets; m.GPUs && !readsPeer {
		l.copied = nbytes / 2 // all of it in a call that is in place, which the choice cannot depend on
	}
	return l
}
