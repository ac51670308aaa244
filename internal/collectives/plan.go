// Package collectives holds each algorithm once, as a pure function from a
// [Shape] to a [Plan], along with the choice of algorithm and the one [Executor]
// that runs plans on host and GPU memory.
//
// A call's data is cut into blocks, and a Plan's steps move whole blocks. The
// Executor cuts every block into segments and runs the Plan once per slice, which
// is the nth segment of each block, with several slices in flight.
package collectives

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goccl/goccl/internal/call"
)

// A Shape is all that a rank's Plan depends on, beyond the placement.
type Shape struct {
	Kind      call.Kind
	Algorithm Algorithm
	Root      int
	Average   bool
	// InPlace says that a block of Src is the same memory as that block of Dst.
	// It may differ between ranks, so it never changes which messages are sent.
	InPlace bool
}

// Buffer is the role of a piece of memory.
type Buffer uint8

// The roles.
const (
	Src Buffer = iota + 1
	Dst
	Scratch
)

// A Region is a block of Src or Dst, or a slot of Scratch.
type Region struct {
	Buffer Buffer
	Index  int
}

func (r Region) String() string {
	return fmt.Sprintf("%s[%d]", [...]string{"none", "src", "dst", "scratch"}[r.Buffer], r.Index)
}

// Action is what a Step does.
type Action uint8

// The actions.
const (
	Recv       Action = iota // Out = the message
	RecvReduce               // Out = In[0] op the message
	Send                     // the message = In[0]
	Copy                     // Out = In[0]
	Fold                     // Out = In[0] op In[1] op ..., rounded once and divided if Divide is set
)

// A Step may start once all earlier steps that conflict with it are over.
type Step struct {
	Action Action
	// Tag counts the earlier messages in the same direction between the two ranks.
	Peer, Tag int
	// Block gives the length, by the layout of Dst for a Recv and of Src otherwise.
	Block  int
	Out    Region
	In     []Region
	Divide bool

	// Waits counts the steps that must be over first, and Next lists those that wait for this one.
	Waits int
	Next  []int
}

// A Plan is one rank's part in a collective.
type Plan struct {
	Steps []Step
	// First lists the steps that wait for nothing, in the best order to start them.
	First []int
	// Blocks is the number of blocks in the whole collective.
	Blocks int
	// Slots is the number of Scratch slots that this rank uses. No rank uses more than MaxSlots.
	Slots, MaxSlots int
}

// Tags returns a bound on the steps' tags: a block passes between two ranks at
// most twice in each direction.
func (p *Plan) Tags() int { return 2 * p.Blocks }

// String lists the steps, one a line.
func (p *Plan) String() string {
	var b strings.Builder
	for i, s := range p.Steps {
		name := [...]string{"recv", "recv-reduce", "send", "copy", "fold"}[s.Action]
		fmt.Fprintf(&b, "%d: %s out=%v in=%v peer=%d tag=%d next=%v\n", i, name, s.Out, s.In, s.Peer, s.Tag, s.Next)
	}
	return b.String()
}

// order derives the dependencies from the regions that the steps read and write.
func (p *Plan) order(rank, size int, inPlace bool) {
	type uses struct{ writer, readers []int }
	memory := make(map[Region]*uses)
	at := func(r Region) *uses {
		if inPlace && r.Buffer == Src {
			r.Buffer = Dst
		}
		if memory[r] == nil {
			memory[r] = new(uses)
		}
		return memory[r]
	}
	for i := range p.Steps {
		step := &p.Steps[i]
		var before []int
		for _, in := range step.In {
			before = append(before, at(in).writer...)
			at(in).readers = append(at(in).readers, i)
		}
		if step.Action != Send {
			out := at(step.Out)
			before = slices.Concat(before, out.writer, out.readers)
			*out = uses{writer: []int{i}}
		}
		slices.Sort(before)
		for _, j := range slices.Compact(before) {
			if j != i {
				p.Steps[j].Next = append(p.Steps[j].Next, i)
				step.Waits++
			}
		}
		if step.Waits == 0 {
			p.First = append(p.First, i)
		}
	}
	// Receives go first, so that their grants leave early. Sends start with the
	// next rank, so that no rank is everybody's first target.
	urgency := func(i int) int {
		s := &p.Steps[i]
		return int(max(s.Action, RecvReduce))*size + (s.Peer-rank+size)%size
	}
	slices.SortStableFunc(p.First, func(i, j int) int { return urgency(i) - urgency(j) })
}
