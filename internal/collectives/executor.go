package collectives

import (
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/p2p"
	"github.com/goccl/goccl/internal/span"
)

const (
	// maxRunning is how many collectives of one Group advance at once. The rest
	// wait their turn, in the order that is the same on all ranks.
	maxRunning = 4
	// maxPlans bounds the cache of plans.
	maxPlans = 256
	// blockAlign keeps blocks and segments on cache lines.
	blockAlign = 64
)

// A Call is a collective whose arguments are valid. A buffer that holds one share
// is only that share, and a buffer that a rank does not use is empty.
type Call struct {
	Sig      call.Signature
	Dst, Src span.View
	InPlace  bool
	// Bytes is the size of all blocks together, and is equal on all ranks except in AllToAllV.
	Bytes int
	// DstCounts and SrcCounts give the shares, in elements, of the uneven forms.
	DstCounts, SrcCounts []int
}

// An Executor runs the collectives of one Group. Its lock is the Engine's.
type Executor struct {
	group   *p2p.Group
	facts   Facts
	model   model
	scratch *ScratchPool

	plans   map[Shape]*prepared
	recent  [call.Kinds]choice
	running int
	waiting fifo.Queue[*run]
	runs    fifo.Pool[run]
	parts   [][]byte // the inputs of a Fold
}

// A choice remembers how the last call of a kind was run.
type choice struct {
	nbytes int
	shape  Shape
	*prepared
	script script
}

// A prepared plan comes with all that follows from it.
type prepared struct {
	plan     *Plan
	sequence []int
	segment  int // bytes
	window   int // slices
}

// NewExecutor returns an Executor. Those of one Engine may share a ScratchPool.
func NewExecutor(g *p2p.Group, facts Facts, scratch *ScratchPool) *Executor {
	return &Executor{group: g, facts: facts, model: newModel(&facts), scratch: scratch, plans: make(map[Shape]*prepared)}
}

// Hosts returns the number of hosts.
func (x *Executor) Hosts() int { return len(x.facts.Hosts) }

// Choose returns the algorithm for a collective over nbytes in all.
func (x *Executor) Choose(kind call.Kind, nbytes int) Algorithm {
	return x.model.choose(&x.facts, kind, nbytes)
}

// Start carries out c and resolves f. It keeps nothing of c but its buffers. The lock must be held.
func (x *Executor) Start(f *p2p.Future, c *Call) {
	r := x.runs.Get()
	if err := r.admit(x.group, c); err != nil {
		f.Reject(err)
		return
	}
	seq := x.group.Begin(&c.Sig)
	r.prepare(x, f, c, x.pick(c).prepared, seq)
	if x.running < maxRunning && x.waiting.Len() == 0 {
		x.running++
		r.begin()
	} else {
		x.waiting.Push(r)
	}
}

func (x *Executor) pick(c *Call) *choice {
	kind := c.Sig.Kind
	last, root, average := &x.recent[kind], 0, c.Sig.Op == elem.Avg
	if kind.Rooted() {
		root = int(c.Sig.Root)
	}
	if s := &last.shape; last.prepared == nil || last.nbytes != c.Bytes || s.Root != root || s.Average != average || s.InPlace != c.InPlace {
		shape := Shape{Kind: kind, Algorithm: x.Choose(kind, c.Bytes), Root: root, Average: average, InPlace: c.InPlace}
		if last.prepared == nil || last.shape != shape {
			last.prepared = x.plan(shape)
		}
		last.nbytes, last.shape, last.script.written = c.Bytes, shape, false
	}
	return last
}

func (x *Executor) plan(shape Shape) *prepared {
	p := x.plans[shape]
	if p == nil {
		if len(x.plans) == maxPlans {
			clear(x.plans)
		}
		p = &prepared{plan: Build(shape, x.group.Rank(), x.facts.Hosts)}
		p.sequence = sequence(shape, p.plan)
		p.segment, p.window = x.pace(p.plan)
		x.plans[shape] = p
	}
	return p
}

// pace sizes the pipeline within the bound on scratch memory. The segment comes out
// the same on all ranks. The window need not, since all take slices in order.
func (x *Executor) pace(plan *Plan) (segment, window int) {
	const leastWindow, mostWindow, leastSegment = 2, 32, 4 << 10
	segment = x.model.segment
	window = min(max(x.model.flight/(segment*max(plan.Blocks, 2)), leastWindow), mostWindow)
	budget := hostScratch
	if x.facts.GPUs {
		budget = gpuScratch
	}
	if plan.MaxSlots > 0 {
		fits := budget / (window * plan.MaxSlots) &^ (blockAlign - 1)
		segment = min(segment, max(fits, leastSegment))
	}
	if x.facts.Sockets && !x.facts.GPUs {
		window = max(window, min(4*x.facts.Workers/plan.Blocks, budget/(segment*plan.Slots+1), mostWindow))
	}
	return segment, window
}

// retire resolves a run and lets the next one go.
func (x *Executor) retire(r *run) {
	x.scratch.put(r.buffers[Scratch])
	x.group.End()
	f, err := r.future, r.err
	r.future = nil
	clear(r.buffers[:])
	x.runs.Put(r)
	f.Resolve(err)
	if x.waiting.Len() > 0 {
		x.waiting.Pop().begin()
	} else {
		x.running--
	}
}
