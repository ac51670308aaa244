// The one-shot AllReduce. Every rank sends its whole buffer to every other, and reduces
// all of them itself, in rank order and with one rounding. The result has Direct's bits.
//
// Cost: one hop, and n(P-1) bytes from each rank, to P-1 peers. It takes P-1 slots.
//
// Source: the AllReduce of that name for small tensors on GPUs, as in vLLM and MSCCL++.

package collectives

import "github.com/goccl/goccl/internal/call"

var oneShot = method{algorithm: OneShot, build: buildOneShot, load: oneShotLoad}

func buildOneShot(b *builder) {
	b.Blocks, b.maxSlots = 1, b.size-1
	for hops := 1; hops < b.size; hops++ {
		b.send((b.rank+hops)%b.size, 0, src(0))
	}
	b.foldInRankOrder(0, b.size)
}

func oneShotLoad(m *model, _ call.Kind, nbytes float64) load {
	sent := (m.ranks - 1) * nbytes
	return load{
		hops: 1, messages: m.linksToAll(), steps: 1, sent: sent, longest: nbytes, reduced: sent, copied: sent,
		wire: m.fromAll((m.ranks - m.perHost) * nbytes), block: nbytes,
	}
}
