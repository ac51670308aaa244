package unpack

import (
	"slices"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/cpu"
)

// A StreamHold is a device.Hold on streams. All its launches have the same argument, so one
// graph serves them, which also keeps them in order. A holder has few, and watches their orders.
type StreamHold struct {
	hold
	reserved bool
	reported bool   // its next turn is in the holder's news, or has been
	opened   uint32 // the last turn that may pass the gate
	_        cpu.Gap

	// These are for the goroutine that launches it.
	launched uint32 // the last turn
	before   uint32 // the last turn from before it was reserved
	graph    *driver.KernelGraph
	behind   driver.Event // the last launch, while it has no graph
	_        cpu.Gap
}

// next returns the earliest turn that is not released.
func (k *StreamHold) next() uint32 { return uint32(k.release) + 1 }

// newStreamHold prefers an old one, which has its graph. It returns nil if all numbers are taken.
func (h *holder) newStreamHold() *StreamHold {
	i := slices.IndexFunc(h.streamHolds, (*StreamHold).reusable)
	if i < 0 {
		fresh, ok := h.take()
		if !ok {
			return nil
		}
		i = len(h.streamHolds)
		h.streamHolds = append(h.streamHolds, &StreamHold{hold: fresh, opened: fresh.turn, launched: fresh.turn})
	}
	k := h.streamHolds[i]
	k.reserved, k.before = true, k.launched
	h.watched = append(h.watched, k)
	return k
}

// reusable reports whether all its kernels have come and been let go.
func (k *StreamHold) reusable() bool {
	return !k.reserved && k.latestArrival() == k.launched && k.holder.server != &k.hold
}

func (k *StreamHold) latestArrival() uint32 { return uint32(k.order.arrived.Load()) }

// Launch puts k's next turn on s. The Thread need not be exempt from other threads' captures.
func (k *StreamHold) Launch(t *driver.Thread, s driver.Stream) error {
	first := k.launched == k.before
	if first && k.graph == nil {
		if err := k.holder.kernels.ctx.Do(k.equip); err != nil {
			return err
		}
	}
	turn := k.launched + 1
	if k.holder.gated {
		if err := k.queueGate(t, s, turn); err != nil {
			return err
		}
		k.launched = turn // so that Forget opens the gate, even if no kernel follows
	}
	if k.graph != nil {
		if err := t.LaunchGraph(k.graph, s); err != nil {
			return err
		}
		k.launched = turn
		return nil
	}
	if !first { // otherwise the event may lie behind another Comm's work
		if err := t.Await(s, k.behind); err != nil {
			return err
		}
	}
	if err := k.holder.launch(t, k.argument(), residentBlocks, s); err != nil {
		return err
	}
	k.launched = turn
	return t.Record(k.behind, s)
}

// argument has no ring to announce turns in.
func (k *StreamHold) argument() *stayArg {
	arg := k.hold.argument()
	arg.arrivals = 0
	return arg
}

// equip gets k a graph, or else an event by which to order plain launches.
func (k *StreamHold) equip(t *driver.Thread) (err error) {
	pool := &k.holder.kernels.graphs
	graph := pool.take()
	if graph == nil {
		if k.behind == 0 {
			k.behind, err = t.NewEvent()
		}
		return err
	}
	if err := t.SetArgument(graph, unsafe.Pointer(k.argument())); err != nil {
		pool.put(graph)
		return err
	}
	k.graph = graph
	return nil
}

// unequip undoes equip for a reusable k.
func (k *StreamHold) unequip(t *driver.Thread) error {
	if k.graph != nil {
		k.holder.kernels.graphs.put(k.graph)
	}
	if k.behind != 0 {
		return t.DestroyEvent(k.behind)
	}
	return nil
}

// watch notes that the next turn has knocked or arrived.
func (k *StreamHold) watch() {
	h, next := k.holder, k.next()
	if k.turn != next && k.latestArrival() == next {
		k.arrive(next)
	}
	if !k.reported && (k.turn == next || h.gated && k.knocks(next)) {
		k.reported = true
		h.news.Push(k)
		h.gates.restartClock()
	}
}

// Release implements device.Hold.
func (k *StreamHold) Release() {
	k.holder.dropNews(k)
	if after(k.next(), k.opened) {
		k.openGate(k.next())
	}
	k.releaseUpTo(k.next())
}

func (k *StreamHold) releaseUpTo(turn uint32) {
	k.turn, k.release, k.reported = turn, uint64(turn), false
	k.letGo()
}

// Dropped implements device.Hold.
func (*StreamHold) Dropped() bool { return false }

// Forget implements device.Hold. It also takes back the release of a turn that was never launched.
func (k *StreamHold) Forget() {
	h := k.holder
	h.forget(k)
	h.watched = slices.DeleteFunc(h.watched, func(other *StreamHold) bool { return other == k })
	k.reserved = false
	if uint32(k.release) != k.launched {
		k.openGate(k.launched)
		k.releaseUpTo(k.launched)
	}
}
