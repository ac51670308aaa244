// Recursive halving, and recursive doubling of blocks. To gather, a rank swaps all the blocks
// that it has with a partner in each round, and so has twice as many. Halving does the same
// backwards, and reduces what it gets: that is ReduceScatter. AllReduce is halving and then
// doubling. Unless P is a power of two, a rank sends to one peer and receives from another,
// and a run of blocks that wraps around the end of the buffer takes two messages.
//
// The bytes take the same ways as in Tree, but each round's blocks make one message. So the
// buffer is not cut into segments, which limits its size.
//
// Cost: lg P hops, and n(P-1)/P bytes from each rank in about lg P messages. AllReduce takes
// twice that. ReduceScatter takes n bytes of scratch memory.
//
// Source: Rabenseifner, "Optimization of collective reduction operations", 2004; for any P,
// Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all communications
// in multiport message-passing systems", 1997.

package collectives

import (
	"slices"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

const halvingLimit = 2 << 20

var (
	halving        = method{algorithm: Halving, build: buildHalving, load: halvingLoad, limit: halvingLimit}
	doublingGather = method{algorithm: Doubling, build: buildDoublingGather, load: halvingLoad, limit: halvingLimit}
)

// A run is some adjacent blocks.
type run struct{ first, count int }

// A round of doubling gives mine to behind, and gets theirs from ahead.
type round struct {
	behind, ahead int
	mine, theirs  []run
	// kept are the blocks that the rank has too, and that behind does not need.
	kept []run
}

func (b *builder) doublingRounds() (rounds []round) {
	for gap := 1; gap < b.size; gap *= 2 {
		if isPowerOfTwo(b.size) {
			partner := b.rank ^ gap
			rounds = append(rounds, round{partner, partner, b.runs(b.rank&-gap, gap), b.runs(partner&-gap, gap), nil})
			continue
		}
		count := min(gap, b.size-gap)
		rounds = append(rounds, round{
			behind: (b.rank - gap + b.size) % b.size, ahead: (b.rank + gap) % b.size,
			mine: b.runs(b.rank, count), theirs: b.runs(b.rank+gap, count), kept: b.runs(b.rank+count, gap-count),
		})
	}
	return rounds
}

// runs returns count blocks from first on, going round after the last.
func (b *builder) runs(first, count int) (runs []run) {
	for count > 0 {
		r := run{first % b.size, min(count, b.size-first%b.size)}
		runs, first, count = append(runs, r), first+r.count, count-r.count
	}
	return runs
}

func buildDoublingGather(b *builder) {
	b.settle(b.rank)
	b.double()
}

// double spreads every rank's block, which is in its Dst.
func (b *builder) double() {
	for _, r := range b.doublingRounds() {
		for _, blocks := range r.mine {
			b.send(r.behind, blocks.first, dst(blocks.first))
			b.widen(blocks.count)
		}
		for _, blocks := range r.theirs {
			b.recv(r.ahead, blocks.first, dst(blocks.first))
			b.widen(blocks.count)
		}
	}
}

func buildHalving(b *builder) {
	work := dst // where partial results lie
	if b.kind == call.ReduceScatter && b.size > 2 {
		work, b.Slots = slot, b.size
	}
	partial := src
	for i, r := range slices.Backward(b.doublingRounds()) {
		if i == 0 {
			work = dst // only the rank's own block is left
		}
		b.halve(r, partial, work)
		partial = work
		b.value[b.rank] = work(b.rank)
	}
	b.complete(b.rank)
	if b.kind == call.AllReduce {
		b.double()
	}
}

// halve is a round backwards. It takes partial results from in, and leaves them in out.
func (b *builder) halve(r round, in, out func(block int) engine.Region) {
	for _, blocks := range r.theirs {
		b.send(r.ahead, blocks.first, in(blocks.first))
		b.widen(blocks.count)
	}
	for _, blocks := range r.kept {
		if to := out(blocks.first); to.Buffer != engine.Dst || !b.inPlace {
			b.copy(blocks.first, to, in(blocks.first))
			b.widen(blocks.count)
		}
	}
	for _, blocks := range r.mine {
		b.recv(r.behind, blocks.first, out(blocks.first), in(blocks.first))
		b.widen(blocks.count)
	}
}

func halvingLoad(m *model, kind call.Kind, nbytes float64) load {
	l := load{hops: m.rounds(), messages: m.rounds(), longest: nbytes / 2, wire: m.fromAll(m.others(nbytes))}
	if !isPowerOfTwo(int(m.ranks)) {
		l.messages += m.rounds() / 2
		if kind.Reduces() {
			l.steps, l.copied = 1, nbytes*(float64(int(1)<<lg(int(m.ranks)))-m.ranks)/m.ranks
		}
	}
	return m.passes(kind, nbytes, l)
}
