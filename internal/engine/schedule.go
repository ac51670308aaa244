package engine

import (
	"fmt"
	"strings"

	"github.com/goccl/goccl/internal/call"
)

// BlockAlign keeps blocks and segments on cache lines.
const BlockAlign = 64

// The limits of an arena.
const (
	MaxArenaPeers = 64
	MaxStripes    = 6
)

// A Schedule is one peer's part in a call: steps that move and reduce the blocks of
// the call's buffers. It names no memory and no length, so it is prepared once and
// run many times, also by several calls at once. Nobody changes it after that.
//
// The engine cuts every block into segments and runs the steps once per slice, which
// is the nth segment of each block.
type Schedule struct {
	Steps []Step
	// First lists the steps that wait for nothing, in the best order to start them.
	First []int
	// Sequence, if not nil, is an order in which the steps can be taken one at a time.
	Sequence []int
	// Blocks is the number of blocks in the whole call.
	Blocks int
	// Slots is the number of Scratch slots that one slice uses.
	Slots int
	// Segment is the most bytes of a block in one slice. It is equal on all peers.
	Segment int
	// Window is the most slices in flight at once.
	Window int
	// TurnWindow, if not zero, takes its place on a GPU on which processes take turns. Each turn
	// does one step of each slice, and should move a lot. It needs no Scratch slots.
	TurnWindow int
	// Widest, if not zero, is the most blocks that one step covers. Such a Schedule is whole:
	// it is only for calls of one slice, and its Scratch slots lie as close as blocks do.
	Widest int
	// Stripes, if not zero, lets the engine run the call through an arena of that many
	// stripes instead: memory that all the peers share. It is equal on all of them, and in
	// all of a channel's Schedules that have it. The steps must reduce in rank order.
	Stripes int
	// Crowded says that the arena's members take turns on cores, which makes a round dear.
	Crowded bool
}

// Tags returns a bound on the steps' tags: a block passes between two peers at
// most twice in each direction.
func (s *Schedule) Tags() int { return 2 * s.Blocks }

// String describes the pipeline, and then lists the steps, one a line.
func (s *Schedule) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "blocks: %d, segment: %d bytes, slices in flight: %d, scratch slots: %d\n", s.Blocks, s.Segment, s.Window, s.Slots)
	if s.Stripes > 0 {
		fmt.Fprintf(&b, "on host memory it runs in an arena, stripes: %d; otherwise:\n", s.Stripes)
	}
	after := make([][]int, len(s.Steps))
	for i, step := range s.Steps {
		fmt.Fprintf(&b, "%d: %v", i, step)
		if step.More > 0 {
			fmt.Fprintf(&b, ", %d blocks", step.More+1)
		}
		if len(after[i]) > 0 {
			fmt.Fprintf(&b, ", after %s", join(after[i], " and "))
		}
		b.WriteByte('\n')
		for _, next := range step.Next {
			after[next] = append(after[next], i)
		}
	}
	return b.String()
}

func join[T int | Region](items []T, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, separator)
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

// Plus returns the Region so many blocks or slots further on.
func (r Region) Plus(n int) Region { return Region{r.Buffer, r.Index + n} }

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
	Fold                     // Out = In[0] op In[1] op ..., rounded once and divided if Divisor is not 0
)

// A Step may start once all earlier steps that conflict with it are over.
type Step struct {
	Action Action
	// Tag counts the earlier messages in the same direction between the two peers.
	Peer, Tag int
	// Block gives the length, by the layout of Dst for a Recv and of Src otherwise.
	Block int
	// More counts the blocks after Block that the step covers too, as its regions do.
	More    int
	Out     Region
	In      []Region
	Divisor int

	// Waits counts the steps that must be over first, and Next lists those that wait for this one.
	Waits int
	Next  []int
}

// String writes every operator as +.
func (s Step) String() string {
	in := join(s.In, " + ")
	switch {
	case s.Action == Send:
		return fmt.Sprintf("send %s to %d", in, s.Peer)
	case s.Action == Recv:
		return fmt.Sprintf("%v = receive from %d", s.Out, s.Peer)
	case s.Action == RecvReduce:
		return fmt.Sprintf("%v = %s + receive from %d", s.Out, in, s.Peer)
	case s.Divisor != 0:
		return fmt.Sprintf("%v = (%s) / %d", s.Out, in, s.Divisor)
	}
	return fmt.Sprintf("%v = %s", s.Out, in)
}

// A Seat is what a Planner knows of its own rank.
type Seat struct {
	Rank int
	// Workers is how many goroutines move this rank's data in parallel. It differs
	// between ranks, so it only sets how far ahead this rank works.
	Workers int
	// Segment is Tuning.Segment.
	Segment int
}

// A Planner gives one rank the Schedules of its collectives. It is not safe for concurrent use.
type Planner interface {
	// Schedule returns the Schedule of a call, and does not keep c. In a steady state it
	// does not allocate.
	Schedule(c *Call) *Schedule
	// Algorithm names the algorithm that a call over nbytes in all gets.
	Algorithm(kind call.Kind, nbytes int) string
}
