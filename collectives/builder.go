package collectives

import (
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

// A shape is all that a rank's steps depend on, beyond the Facts.
type shape struct {
	root int32
	pace
	kind      call.Kind
	algorithm Algorithm
	average   bool
	shared    bool // in an arena
	// inPlace says that a block of Src is the same memory as that block of Dst.
	// It may differ between ranks, so it never changes which messages are sent.
	inPlace bool
}

// A builder turns an algorithm into one rank's Schedule. The algorithm names every
// message of every rank, in one global order, and the builder keeps those that
// concern its rank. So sends and receives always pair up, and cannot deadlock.
type builder struct {
	engine.Schedule
	maxSlots int // the most Slots of any rank

	shape
	rank, size, root int
	hosts            [][]int

	sent     map[int]int           // messages so far, by peer
	received map[int]int           // likewise
	value    map[int]engine.Region // where the newest form of a block is, if not in Src
}

// build returns one rank's part in a collective.
func (m *model) build(s shape, seat engine.Seat) *engine.Schedule {
	b := &builder{
		shape: s, rank: seat.Rank, size: m.size(), root: int(s.root), hosts: m.Hosts,
		sent: make(map[int]int), received: make(map[int]int), value: make(map[int]engine.Region),
	}
	b.Blocks = b.size
	how := methodOf(s.kind, s.algorithm)
	if how.limit > 0 {
		b.Widest = 1
	}
	how.build(b)
	b.order()
	b.sequence()
	m.fit(b, seat.Workers)
	if s.shared {
		b.Stripes, b.Crowded = m.stripes(), m.perCore > 1
	}
	schedule := b.Schedule // a copy, which does not keep the builder's maps alive
	return &schedule
}

func src(block int) engine.Region { return engine.Region{Buffer: engine.Src, Index: block} }
func dst(block int) engine.Region { return engine.Region{Buffer: engine.Dst, Index: block} }
func slot(i int) engine.Region    { return engine.Region{Buffer: engine.Scratch, Index: i} }

func (b *builder) add(s engine.Step) { b.Steps = append(b.Steps, s) }

// widen makes the last step cover so many adjacent blocks.
func (b *builder) widen(blocks int) {
	b.Steps[len(b.Steps)-1].More = blocks - 1
	b.Widest = max(b.Widest, blocks)
}

func (b *builder) copy(block int, out, in engine.Region) {
	b.add(engine.Step{Action: engine.Copy, Block: block, Out: out, In: []engine.Region{in}})
}

func (b *builder) scratch() engine.Region {
	b.Slots++
	return slot(b.Slots - 1)
}

func (b *builder) current(block int) engine.Region {
	if r, ok := b.value[block]; ok {
		return r
	}
	return src(block)
}

func (b *builder) send(to, block int, in engine.Region) {
	b.add(engine.Step{Action: engine.Send, Peer: to, Tag: b.sent[to], Block: block, In: []engine.Region{in}})
	b.sent[to]++
}

// recv receives into out, reducing with the one region of with if there is one.
func (b *builder) recv(from, block int, out engine.Region, with ...engine.Region) {
	action := engine.Recv
	if len(with) > 0 {
		action = engine.RecvReduce
	}
	b.add(engine.Step{Action: action, Peer: from, Tag: b.received[from], Block: block, Out: out, In: with})
	b.received[from]++
}

// pass hands a finished block from one rank to another's Dst.
func (b *builder) pass(from, to, block int) {
	switch b.rank {
	case from:
		b.send(to, block, b.current(block))
	case to:
		b.value[block] = dst(block)
		b.recv(from, block, b.value[block])
	}
}

// merge reduces one rank's partial result for a block into another's.
func (b *builder) merge(from, to, block, owner int) {
	switch b.rank {
	case from:
		b.send(to, block, b.current(block))
	case to:
		partial := b.current(block)
		if b.kind == call.AllReduce || to == owner {
			b.value[block] = dst(block)
		} else if partial.Buffer != engine.Scratch {
			b.value[block] = b.scratch()
		}
		b.recv(from, block, b.value[block], partial)
	}
}

// settle puts this rank's form of a block in Dst, if it is not there yet.
func (b *builder) settle(block int) {
	if r := b.current(block); r.Buffer == engine.Scratch || r.Buffer == engine.Src && !b.inPlace {
		b.copy(block, dst(block), r)
	}
}

// complete turns this rank's full reduction of a block into the result, in Dst.
func (b *builder) complete(block int) {
	if b.average && b.terms() > 1 {
		b.fold(block, []engine.Region{b.current(block)})
	} else {
		b.settle(block)
	}
	b.value[block] = dst(block)
}

func (b *builder) fold(block int, in []engine.Region) {
	b.value[block] = dst(block)
	step := engine.Step{Action: engine.Fold, Block: block, Out: b.value[block], In: in}
	if b.average {
		step.Divisor = b.terms()
	}
	b.add(step)
}
