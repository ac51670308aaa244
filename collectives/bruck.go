// Bruck's AllToAll. A block has to travel some distance round the ranks, and makes one hop
// for each bit that is set in that distance. All blocks that hop in one round are packed
// into one message. So it sends more bytes than Direct, in far fewer messages.
//
// Cost: lg P hops, with one message of about n/2 bytes from each rank in each. It takes
// n lg P bytes of scratch memory.
//
// Source: Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all
// communications in multiport message-passing systems", 1997.

package collectives

import (
	"math/bits"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

var bruck = method{algorithm: Bruck, build: buildBruck, load: bruckLoad, limit: 512 << 10}

// buildBruck gives every step the length of block 0, since all blocks are as long.
func buildBruck(b *builder) {
	at := make([]engine.Region, b.size) // by distance: the block that this rank holds
	for distance := range at {
		at[distance] = src((b.rank + distance) % b.size)
	}
	for gap := 1; gap < b.size; gap *= 2 {
		var hopping []int
		for distance := range at {
			if distance&gap != 0 {
				hopping = append(hopping, distance)
			}
		}
		out, in := b.Slots, b.Slots+len(hopping)
		b.Slots += 2 * len(hopping)
		for i, distance := range hopping {
			b.copy(0, slot(out+i), at[distance])
			at[distance] = slot(in + i)
		}
		b.send((b.rank+gap)%b.size, 0, slot(out))
		b.widen(len(hopping))
		b.recv((b.rank-gap+b.size)%b.size, 0, slot(in))
		b.widen(len(hopping))
	}
	for distance, region := range at {
		b.copy(0, dst((b.rank-distance+b.size)%b.size), region)
	}
}

func bruckLoad(m *model, _ call.Kind, nbytes float64) load {
	hopping := 0
	for distance := range uint(m.ranks) {
		hopping += bits.OnesCount(distance)
	}
	sent := nbytes * float64(hopping) / m.ranks
	return load{
		hops: m.rounds(), messages: m.rounds(), sent: sent, longest: nbytes / 2, wire: m.fromAll(sent),
		steps: float64(hopping) + m.ranks, copied: sent + nbytes,
	}
}
