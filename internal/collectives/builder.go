package collectives

import "github.com/goccl/goccl/internal/call"

// A builder turns an algorithm into one rank's Plan. The algorithm names every
// message of every rank, in one global order, and the builder keeps those that
// concern its rank. So sends and receives always pair up, and cannot deadlock.
type builder struct {
	Shape
	rank, size int
	hosts      [][]int

	plan     Plan
	sent     map[int]int    // messages so far, by peer
	received map[int]int    // likewise
	value    map[int]Region // where the newest form of a block is, if not in Src
}

// Build returns a rank's Plan. hosts lists the ranks on each host.
func Build(shape Shape, rank int, hosts [][]int) *Plan {
	b := &builder{
		Shape: shape, rank: rank, hosts: hosts,
		sent: make(map[int]int), received: make(map[int]int), value: make(map[int]Region),
	}
	for _, ranks := range hosts {
		b.size += len(ranks)
	}
	b.plan.Blocks = b.size
	switch b.Kind {
	case call.Barrier:
		b.barrier()
	case call.Gather, call.Scatter, call.AllToAll, call.AllToAllV:
		b.personal()
	default:
		if b.Algorithm == Doubling {
			b.doubling()
		} else {
			b.blockwise()
		}
	}
	b.plan.order(rank, b.size, b.InPlace)
	return &b.plan
}

func (b *builder) add(s Step) { b.plan.Steps = append(b.plan.Steps, s) }

func (b *builder) scratch() Region {
	b.plan.Slots++
	return Region{Scratch, b.plan.Slots - 1}
}

func (b *builder) current(block int) Region {
	if r, ok := b.value[block]; ok {
		return r
	}
	return Region{Src, block}
}

func (b *builder) send(to, block int, in Region) {
	b.add(Step{Action: Send, Peer: to, Tag: b.sent[to], Block: block, In: []Region{in}})
	b.sent[to]++
}

// recv receives into out, reducing with the one region of with if there is one.
func (b *builder) recv(from, block int, out Region, with ...Region) {
	action := Recv
	if len(with) > 0 {
		action = RecvReduce
	}
	b.add(Step{Action: action, Peer: from, Tag: b.received[from], Block: block, Out: out, In: with})
	b.received[from]++
}

// pass hands a finished block from one rank to another's Dst.
func (b *builder) pass(from, to, block int) {
	switch b.rank {
	case from:
		b.send(to, block, b.current(block))
	case to:
		b.value[block] = Region{Dst, block}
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
		if b.Kind == call.AllReduce || to == owner {
			b.value[block] = Region{Dst, block}
		} else if partial.Buffer != Scratch {
			b.value[block] = b.scratch()
		}
		b.recv(from, block, b.value[block], partial)
	}
}

// settle puts this rank's form of a block in Dst, if it is not there yet.
func (b *builder) settle(block int) {
	if r := b.current(block); r.Buffer == Scratch || r.Buffer == Src && !b.InPlace {
		b.add(Step{Action: Copy, Block: block, Out: Region{Dst, block}, In: []Region{r}})
	}
}

// complete turns this rank's full reduction of a block into the result, in Dst.
func (b *builder) complete(block int) {
	if b.Average && b.size > 1 {
		b.fold(block, []Region{b.current(block)})
	} else {
		b.settle(block)
	}
	b.value[block] = Region{Dst, block}
}

func (b *builder) fold(block int, in []Region) {
	b.value[block] = Region{Dst, block}
	b.add(Step{Action: Fold, Block: block, Out: b.value[block], In: in, Divide: b.Average})
}
