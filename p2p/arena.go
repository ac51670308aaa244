package p2p

import (
	"context"
	"os"
	"time"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/p2p/internal/arena"
)

// Where all members of a channel are on one host, a schedule may ask to be run in an arena:
// memory that they all share. That gives the same bits as the schedule's own steps, which
// remain for when there is no arena, or a member's buffers are on a GPU.

// sharing is a channel's use of its arena. It runs one collective at a time, in their order.
type sharing struct {
	ch      *channel
	asked   bool // this engine has done its part in getting the arena
	settled bool // all members know whether there is one
	arena   *arena.Arena
	file    *os.File // for the others to fetch, until it is settled

	runs     fifo.Queue[*run]
	reported bool               // the supervisor knows of a mismatch
	begun    bool               // the first of them is in the arena
	node     fifo.Node[sharing] // in the engine's list, while there are any
}

// wantsArena reports whether a schedule should try the channel's arena.
func (ch *channel) wantsArena(schedule *engine.Schedule) bool {
	return schedule.Stripes > 0 && (!ch.sharing.settled || ch.sharing.arena != nil)
}

// share queues r for the arena. Its setup request stands for it meanwhile, and waits for
// one of the members that hold it up, so that the owner watches that one.
func (r *run) share() {
	ch := r.ch
	r.open++
	r.setup = request{run: r, step: -1, seq: r.seq, sig: r.sig, shared: true}
	if !r.setup.begin(&ch.local) {
		return
	}
	s := &ch.sharing
	s.runs.Push(r)
	if s.runs.Len() == 1 {
		ch.e.sharing.Push(&s.node, s)
	}
}

// pollArenas advances the collectives in arenas, and reports whether anything moved.
func (e *localEngine) pollArenas() (moved bool) {
	for left := e.sharing.Len(); left > 0 && e.sharing.Len() > 0; left-- {
		s := e.sharing.First()
		s.node.Remove()
		e.sharing.Push(&s.node, s)
		moved = s.poll() || moved
	}
	return moved
}

func (s *sharing) poll() bool {
	r := *s.runs.At(0)
	if !s.settled && !s.agreed(r.schedule.Stripes) {
		s.await(r)
		return false
	}
	if s.arena == nil {
		s.pop(false)
		return true
	}
	moved := !s.begun
	if !s.begun {
		s.begin(&arena.Call{Seq: r.seq, Sig: r.sig, Dst: r.buffers[engine.Dst], Src: r.buffers[engine.Src], Bytes: r.future.nbytes, Decline: r.gpu != nil}, r.schedule)
	}
	moved = s.advance() || moved
	switch outcome := s.arena.Outcome(); {
	case outcome.State == arena.Done || outcome.State == arena.Declined:
		s.pop(outcome.State == arena.Done)
		return true
	case outcome.State == arena.Mismatched && !s.reported:
		s.reported = true
		s.report(r, *outcome)
	case !moved:
		s.await(r)
	}
	return moved
}

func (s *sharing) begin(c *arena.Call, schedule *engine.Schedule) {
	c.Cold, c.Crowded = c.Dst.Len >= coldSize, schedule.Crowded
	s.arena.Begin(c)
	s.begun = true
}

// advance advances the arena's call, and wakes the members that sleep until it does.
func (s *sharing) advance() bool {
	moved := s.arena.Advance()
	for member := range s.arena.Sleepers().All {
		s.ch.members[member].peer.send(&link.Header{Kind: frameArena}, nil, false)
	}
	return moved
}

// end counts the traffic of a call that the arena has done.
func (s *sharing) end() {
	s.begun = false
	for _, pt := range s.ch.members {
		sent, received := s.arena.Traffic(pt.index)
		pt.peer.sent += int64(sent)
		pt.peer.received += int64(received)
	}
}

// pop ends the first run's time in the arena. Unless it is done, it goes on with its own steps.
func (s *sharing) pop(done bool) {
	r := s.runs.Pop()
	if s.runs.Len() == 0 {
		s.node.Remove()
	}
	s.begun = false
	if done {
		s.end()
		r.nextSlice = r.slices
	}
	r.setup.finish()
}

// report shows the supervisor the call that a member has made in the place of r.
func (s *sharing) report(r *run, theirs arena.Outcome) {
	mine := r.setup.wait()
	mine.Peer = s.ch.members[theirs.Member].peer.id
	if theirs.Seq == r.seq {
		s.ch.supervisor.Mismatch(mine, theirs.Sig)
	} else { // an earlier call differed, which a probe will show if this does not
		s.ch.supervisor.Early(mine.Peer, theirs.Seq, theirs.Sig)
	}
}

// awaited returns the members that hold up the first run.
func (s *sharing) awaited() (members arena.Set) {
	switch {
	case s.begun:
		return s.arena.Awaited()
	case s.settled:
		return 0
	}
	for _, pt := range s.ch.members {
		// The others cannot vote before the first member has.
		if pt.vote == noVote && pt.index != s.ch.self && (pt.index == 0 || s.ch.members[0].vote != noVote) {
			members |= 1 << pt.index
		}
	}
	return members
}

// await has r wait for a member that holds it up.
func (s *sharing) await(r *run) {
	req, awaited := &r.setup, s.awaited()
	for member := range awaited.All {
		pt := s.ch.members[member]
		if req.port == nil || !awaited.Has(req.port.index) || pt.left != nil {
			req.moveTo(pt)
		}
		if pt.left != nil {
			req.strand()
		}
		if req.ended || s.ch.leavers == 0 {
			return
		}
	}
}

// maySleep reports whether no arena has work to do. Its members then wake this engine when there is.
func (e *localEngine) maySleep() bool {
	for s := range e.sharing.All {
		if s.begun && !s.arena.Sleep() || !s.begun && s.settled {
			return false
		}
	}
	return true
}

// stop gives up the arena of a channel that has failed.
func (s *sharing) stop() {
	s.forgo()
	s.node.Remove()
	s.runs, s.begun = fifo.Queue[*run]{}, false
}

// shareQuickly is runQuickly for a collective in the arena.
func (ch *channel) shareQuickly(ctx context.Context, c *engine.Call, seq uint32, schedule *engine.Schedule) *future {
	e, s := ch.e, &ch.sharing
	q := e.beginQuick(ch, c.Sig.Kind)
	s.begin(&arena.Call{Seq: seq, Sig: c.Sig, Dst: c.Dst.Span, Src: c.Src.Span, Bytes: c.Bytes}, schedule)
	if q.timed || c.Bytes > briefBytes {
		q.clock()
	}
	outcome := s.arena.Outcome()
	for polls := 0; outcome.State == arena.Running; polls++ {
		if s.advance() {
			polls = 0
		} else if !q.pause(polls, c.Bytes <= briefBytes && s.awaitsOnlyRunning()) && !q.linger() {
			break
		}
		e.flush()
	}
	if outcome.State == arena.Done {
		s.end()
		ch.supervisor.End(seq, ch.err != nil)
		q.finish(c.Bytes)
		return nil
	}
	f := q.handOver(ctx)
	ch.newCollective(f, c, seq, schedule).enqueue()
	return f
}

// awaitsOnlyRunning reports whether cores are short, but the members that hold the call up are
// likely to have one now. A yield would then only let in a member that waits for the same.
func (s *sharing) awaitsOnlyRunning() bool {
	if !s.ch.e.cfg.Seat.Crowded {
		return false
	}
	for member := range s.arena.Awaited().All {
		if !s.ch.members[member].peer.reach.InStep {
			return false
		}
	}
	return true
}

// linger reports whether the quick path should wait on for the members of an arena. Ranks that
// have been computing arrive tens of microseconds apart, and a run would start with cold caches.
func (q *quick) linger() bool {
	const patience = 100 * time.Microsecond
	e := q.ch.e
	if e.cfg.Seat.Crowded || len(e.hot) > 0 || cpu.SharesProcessor() {
		return false
	}
	q.clock()
	return e.now()-q.began < patience
}
