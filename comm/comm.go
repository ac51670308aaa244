// Package comm is collective and point-to-point communication between the ranks of
// a job, on host slices and GPU buffers.
//
//	c, err := comm.Init(ctx)
//	if err != nil {
//		return err
//	}
//	defer c.Close()
//	err = comm.AllReduce(ctx, c, grads, grads, comm.Sum)
//
// Start the program once for each rank, with "goccl run -n 4 ./program", srun, mpirun,
// torchrun or Kubernetes. Across hosts all ranks need the same key: see [Config.Secret].
// [JoinLocal] makes a job within one process.
//
// # Calls
//
// Buffers are the library's until a call, or the Wait of its [Request], returns. After an
// error, dst is undefined. On a view from [Comm.OnStream], calls on GPU buffers are queued
// on a CUDA stream instead, and the rules given there take precedence.
//
// All ranks make a Comm's collectives in the same order; for concurrent use, Split
// once per goroutine. Send, Recv and SendRecv are safe from any goroutine.
//
// # Failures
//
// A Comm fails as a whole, on every rank, when a rank is lost, when a collective is invalid
// or differs between ranks, when a receive meets a message of another type, and when a
// call's context ends. Only [Comm.Shrink], and a receive that has met no message, are safe
// to cancel. So pass the job's context, not a single request's; package p2p has transfers
// that fail alone.
//
// A failed Comm returns its error from every call. [Comm.Shrink] gives a working one.
package comm

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/goccl/goccl/comm/internal/job"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// A Comm is an ordered group of ranks. Comms made from one another share their connections.
type Comm struct {
	job       *job.Job
	group     *job.Group
	channel   engine.Channel // the group's, or what a view puts in front of that
	localRank int
	parents   []int
}

func init() {
	job.GroupOf = func(c job.Comm) *job.Group { return c.(*Comm).group }
}

// child returns the Comm of a Group that was made from c's.
func (c *Comm) child(g *job.Group) *Comm {
	child := &Comm{job: c.job, group: g, channel: g.Channel, localRank: c.localRank}
	for _, rank := range g.JobRanks() {
		child.parents = append(child.parents, c.group.RankOf(rank))
	}
	return child
}

// Rank returns this rank's number, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.group.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.group.Size() }

// LocalRank returns this process's number on its host, as given to Join. Split,
// Shrink and Grow keep it, so that it goes on naming the same GPU.
func (c *Comm) LocalRank() int { return c.localRank }

// ParentRanks returns, after Split, Shrink or Grow, each rank's number in the parent.
// For a newcomer that is -1.
func (c *Comm) ParentRanks() []int { return slices.Clone(c.parents) }

// Err returns why c has failed, or nil.
func (c *Comm) Err() error { return c.wrap("Comm", c.group.Err()) }

// Abort fails c, and the Comms split from it, on every rank, with [ErrAborted] and cause.
func (c *Comm) Abort(cause error) {
	c.group.Abort(cmp.Or(cause, errors.New("no cause was given")))
}

// Evict has the job treat a rank of c as lost, as if it had died: for one that is alive
// but wedged, say. Every Comm that holds the rank fails with [ErrPeerLost] and cause, on
// every rank. It takes one rank's call, and works on a failed Comm and during its Shrink.
func (c *Comm) Evict(rank int, cause error) {
	c.group.Evict(rank, cmp.Or(cause, errors.New("no cause was given")))
}

// Close fails c's pending calls with [ErrClosed], and other ranks' calls that need this
// one. Comms that were made from c stay open. Closing a rank's last Comm also hands
// completed Sends to their peers, waiting at most [Config.Timeout], and frees the
// connections. A process that exits without that may lose those Sends, and counts as
// lost. Close may be repeated, and a nil Comm may be closed.
func (c *Comm) Close() error {
	if c == nil || c.group == nil || !c.group.Close() {
		return nil
	}
	return c.wrap("Close", c.job.Close())
}

// Split makes a Comm of the ranks that pass the same color, ordered by key and then
// by their rank in c. It is a collective. With a negative color it returns nil, nil.
// The caller closes the new Comm as well as c.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	if err := usableTogether(ctx, c, call.Split); err != nil {
		return nil, err
	}
	child := c.group.ReserveChild(color)
	all, mine := make([]int, 2*c.Size()), []int{color, key}
	if err := run(ctx, c, &collective{kind: call.Split}, &all, &mine); err != nil {
		child.Abandon(err) // the others may have got further
		return nil, err
	}
	if color < 0 {
		child.Release()
		return nil, nil
	}
	var ranks []int
	for rank := range c.Size() {
		if all[2*rank] == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(all[2*a+1], all[2*b+1]) })
	g, err := child.Open(ranks)
	if err != nil {
		return nil, c.wrap("Split", err)
	}
	return c.child(g), nil
}

// Shrink returns a working Comm of the ranks that are neither lost nor closed, in
// their old order. All of them must call it. It takes more than half of the ranks
// that have not closed c, or exactly half with the first of them, or [Config.MinRanks].
// A rank that is not among them gets [ErrPeerLost]. The caller still closes c.
//
// The call that failed may have succeeded on some survivors, so agree on the program's
// state next. After a cancelled Shrink, repeat it or close c: the others wait for that.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if err := usable(ctx, c, call.Shrink); err != nil {
		return nil, err
	}
	g, err := c.group.Shrink(ctx)
	if err != nil {
		return nil, c.wrap("Shrink", err)
	}
	return c.child(g), nil
}

// usable checks the arguments without which not even an error can be delivered.
func usable(ctx context.Context, c *Comm, kind call.Kind) error {
	if c != nil && c.group != nil && ctx != nil {
		return nil
	}
	return whyUnusable(c, kind)
}

func whyUnusable(c *Comm, kind call.Kind) error {
	if c == nil || c.group == nil {
		return unusable(kind.String())
	}
	return c.wrap(kind.String(), fault.Invalidf("the context is nil"))
}

func unusable(op string) error {
	return &Error{Op: op, Rank: -1, Peer: -1, Err: fault.Invalidf("the Comm is nil, or was not made by Join")}
}
