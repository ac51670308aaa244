package unpack

import (
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
)

const holderEntries = 1 << 13

// These match the constants in kernels/unpack.cu.
const (
	holdNumbers    = device.MaxHolds + 1
	arrivalEntries = holdNumbers      // each may arrive while nobody looks
	pass, silent   = 1 << 32, 1 << 33 // in order.release
	leave          = 1 << 63          // in a doorbell
)

// order is Order in kernels/unpack.cu.
type order struct{ release, dropped, gate atomic.Uint64 }

// stayArg is Stay in kernels/unpack.cu.
type stayArg struct {
	ring                                 ringArg
	mailboxes, orders, arrivals, entries uintptr
	hold, stride                         uint32
}

// A hold is what the host knows of a device.Hold.
type hold struct {
	turn      uint32 // of its latest arrival
	arrived   bool   // since it was reserved
	knocked   bool   // at its gate, which comes before the arrival
	passed    bool   // it was released between the two
	forgotten bool
	placement device.Placement // once it is forgotten
}

// A holder serves its ring with the holds that have arrived, one at a time. When there is
// work and none of the program's is there, its keeper launches one.
type holder struct {
	ring
	res       resources // apart from the Queue's, which a hold may outlive
	kernels   *Kernels
	stay      stayArg
	mailboxes []mailbox
	orders    []order
	arrivals  []atomic.Uint64
	seen      uint64 // arrivals
	keeper    keeper
	gates     gates

	holds    []hold // by number
	free     []device.Hold
	retired  []device.Hold // forgotten, but in a graph that may still run
	reserved int           // by the program, and not forgotten
	news     fifo.Queue[device.Hold]

	present []device.Hold
	server  device.Hold
	blocks  int  // of the latest server, which divide the ring among them
	leaving bool // the server is released, and goes once it has done its work

	own       device.Hold // the keeper's, from its launch to its release
	idleSince time.Time
}

func newHolder(t *driver.Thread, k *Kernels, gated bool) *holder {
	h := &holder{kernels: k, holds: make([]hold, 1), gates: gates{used: gated}, blocks: residentBlocks}
	h.keeper.blocks = keeperBlocks(k.multiprocessors, gated)
	res := &h.res
	h.ring = ring{entries: pinned[descriptor](res, t, holderEntries), warps: residentBlocks * residentWarps}
	h.mailboxes, h.orders = pinned[mailbox](res, t, h.keeper.blocks), pinned[order](res, t, holdNumbers)
	h.arrivals, h.keeper.stream = pinned[atomic.Uint64](res, t, arrivalEntries), res.stream(t)
	h.gates.knocks, h.gates.bells = pinned[atomic.Uint32](res, t, holdNumbers), pinned[atomic.Uint32](res, t, holdNumbers/holdsPerBell)
	h.stay = stayArg{
		ring: h.arg(), mailboxes: addressOf(h.mailboxes), orders: addressOf(h.orders), arrivals: addressOf(h.arrivals),
		entries: res.counters(t, 2*holdNumbers, h.keeper.stream), stride: holderEntries,
	}
	if gated {
		// A turn can find a millisecond of work. The sockets should get the first of it before the last is done.
		h.stay.stride = uint32(h.keeper.blocks * residentWarps)
	}
	return h
}

// launch is safe from any goroutine.
func (h *holder) launch(t *driver.Thread, n device.Hold, blocks int, s driver.Stream) error {
	stay := h.stay
	stay.hold = uint32(n)
	return t.Launch(h.kernels.hold, blocks, residentWarps*warpThreads, s, unsafe.Pointer(&stay))
}

func (h *holder) active() bool { return h != nil && (h.reserved > 0 || h.own != 0) }

// occupied reports whether a hold waits for the host, or is going to.
func (h *holder) occupied() bool {
	return len(h.present) > 0 || len(h.gates.waiting) > 0 || h.own != 0 || h.added != h.finished
}

// take returns a number that no kernel will use again, or 0.
func (h *holder) take() (n device.Hold) {
	if last := len(h.free) - 1; last >= 0 {
		n, h.free = h.free[last], h.free[:last]
	} else if len(h.holds) < holdNumbers {
		n, h.holds = device.Hold(len(h.holds)), append(h.holds, hold{})
	}
	return n
}

func (h *holder) reserve() device.Hold {
	if len(h.free) == 0 && len(h.holds) == holdNumbers {
		h.reclaim()
	}
	if h.keeper.spare == 0 {
		h.keeper.spare = h.take()
	}
	n := h.take()
	if n != 0 {
		h.reserved++
		h.keeper.watch(h)
	}
	return n
}

// reclaim frees the numbers of forgotten holds whose kernels are done with them.
func (h *holder) reclaim() {
	var dropped []device.Hold
	h.retired = slices.DeleteFunc(h.retired, func(n device.Hold) bool {
		gone := h.dropped(n)
		if gone {
			dropped = append(dropped, n)
		}
		return gone
	})
	h.collect() // their last arrivals among them
	for _, n := range dropped {
		h.recycle(n)
	}
}

func (h *holder) dropped(n device.Hold) bool { return h.orders[n].dropped.Load() != 0 }

func (h *holder) recycle(n device.Hold) {
	h.holds[n] = hold{turn: h.holds[n].turn}
	h.orders[n].release.Store(uint64(h.holds[n].turn))
	h.orders[n].dropped.Store(0)
	h.orders[n].gate.Store(0)
	h.gates.knocks[n].Store(0)
	h.free = append(h.free, n)
}

// collect takes in the holds that have announced themselves.
func (h *holder) collect() {
	if h.gates.used {
		h.collectKnocks()
	}
	for {
		arrival := h.arrivals[h.seen%arrivalEntries].Load()
		if uint16(arrival) != uint16(h.seen/arrivalEntries+1) {
			return
		}
		h.seen++
		h.noteArrival(device.Hold(arrival>>16), uint32(arrival>>32))
	}
}

func (h *holder) noteArrival(n device.Hold, turn uint32) {
	state := &h.holds[n]
	state.turn, state.arrived = turn, true
	switch {
	case state.forgotten:
		if state.placement == device.OnStream {
			h.recycle(n)
		}
	case !state.passed:
		h.present = append(h.present, n)
		if n != h.own && !state.knocked {
			h.news.Push(n)
		}
	}
}

func (h *holder) release(n device.Hold) {
	if state := &h.holds[n]; state.knocked && !state.arrived {
		h.letPass(n)
		return
	}
	if n == h.server && h.busy() {
		h.leaving = true
		return
	}
	h.present = slices.DeleteFunc(h.present, func(other device.Hold) bool { return other == n })
	h.orders[n].release.Store(uint64(h.holds[n].turn))
	if n == h.server || h.server == 0 {
		h.server, h.leaving = 0, false
		h.notify(0, leave|h.name(n)) // which is quicker than the order
	}
	if h.holds[n].forgotten {
		h.retire(n)
	}
}

func (h *holder) forget(n device.Hold, placement device.Placement) {
	h.reserved--
	h.holds[n].forgotten, h.holds[n].placement = true, placement
	for range h.news.Len() {
		if other := h.news.Pop(); other != n {
			h.news.Push(other)
		}
	}
	if slices.Contains(h.present, n) {
		h.release(n)
	} else {
		h.retire(n)
	}
	if h.reserved == 0 {
		h.keeper.watching.Store(false)
	}
}

// retire disposes of a forgotten hold that is not on the GPU, as far as the host knows.
func (h *holder) retire(n device.Hold) {
	switch state := h.holds[n]; {
	case state.placement == device.InGraph:
		h.orders[n].release.Store(pass | silent)
		h.retired = append(h.retired, n)
	case state.placement == device.OnStream && !state.arrived:
		h.letPass(n)
	default:
		h.recycle(n)
	}
}

// name returns the upper half of a doorbell that is meant for a hold's present turn.
func (h *holder) name(n device.Hold) uint64 {
	return uint64(n)<<48 | uint64(uint16(h.holds[n].turn))<<32
}

// notify rings every doorbell, starting with the block that takes position first.
func (h *holder) notify(first, bell uint64) {
	for i := range uint64(len(h.mailboxes)) {
		h.mailboxes[(first+i)&uint64(len(h.mailboxes)-1)].doorbell.Store(bell)
	}
}

func (h *holder) reap(driver.Context) error {
	var behind uint64
	for b := range h.blocks {
		behind = max(behind, unfinished(b, h.blocks, h.mailboxes[b].status.Load(), h.submitted))
	}
	h.finished = h.submitted - behind
	if h.leaving && behind == 0 {
		h.release(h.server)
	}
	return nil
}

func (h *holder) submit(driver.Context) error {
	if h.added == h.submitted || h.leaving {
		return nil
	}
	if len(h.present) == 0 {
		if h.own == 0 {
			h.own = h.keeper.launch()
		}
		return nil
	}
	if h.server == 0 {
		h.appoint(h.present[0])
	}
	first := h.submitted
	h.submitted, h.idleSince = h.added, time.Time{}
	h.notify(first, h.name(h.server)|uint64(uint32(h.submitted)))
	return nil
}

// appoint makes a hold the server, while no work is in flight.
func (h *holder) appoint(n device.Hold) {
	blocks := residentBlocks
	if n == h.own {
		blocks = h.keeper.blocks
	}
	if blocks != h.blocks { // each block goes on from its status, which was that of another share
		for b := range blocks {
			h.mailboxes[b].status.Store(uint64(uint32(h.submitted)))
		}
	}
	h.server, h.blocks = n, blocks
}

// attend notes arrivals, and lets the keeper's hold go once it has been idle for a while, or
// at once if other workers are to take over.
func (h *holder) attend() error {
	h.collect()
	if len(h.gates.waiting) > 0 {
		h.watchGates(time.Now())
	}
	if h.own != 0 && h.added == h.finished && slices.Contains(h.present, h.own) {
		if h.idleSince.IsZero() {
			h.idleSince = time.Now()
		}
		if h.reserved == 0 || time.Since(h.idleSince) > h.patience() {
			h.release(h.own)
			h.own, h.idleSince = 0, time.Time{}
		}
	}
	return h.keeper.err()
}

// settle waits for the work that has been published. The keeper's hold does that on a stream of its
// own, which the program's do not wait for. After a fault it never ends.
func (h *holder) settle() {
	const patience = time.Second
	for start := time.Now(); h.server != 0 && h.server == h.own && h.busy() && h.keeper.err() == nil && time.Since(start) < patience; {
		time.Sleep(50 * time.Microsecond)
		_ = h.reap(0) // which cannot fail
	}
}

// dismiss releases every hold for good.
func (h *holder) dismiss() {
	for n := range h.holds {
		h.orders[n].release.Or(pass)
		h.orders[n].gate.Store(open)
	}
	h.gates.waiting = nil
	h.notify(0, 0)
	h.present, h.server, h.leaving, h.own = nil, 0, false, 0
}

// close frees what the holds use, unless one may yet run.
func (h *holder) close(t *driver.Thread) error {
	if h.res.err != nil { // it lacks some of its memory, and was never used
		return h.res.release(t)
	}
	h.awaitPassed()
	h.reclaim()
	h.dismiss()
	h.keeper.stop()
	unused := len(h.free)
	if h.keeper.spare != 0 {
		unused++ // release waits for its stream
	}
	if unused < len(h.holds)-1 {
		h.kernels.needed.Store(true)
		return nil
	}
	return h.res.release(t)
}
