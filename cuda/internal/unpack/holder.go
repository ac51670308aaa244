package unpack

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
)

const holderEntries = 1 << 13

// A holder serves its ring with the holds that have arrived, one at a time. When there is
// work and none of the program's is there, its keeper launches one.
type holder struct {
	// Launches read these, from any goroutine.
	kernels *Kernels
	stay    stayArg
	gated   bool
	_       cpu.Gap

	ring
	res       resources // apart from the Queue's, which a hold may outlive
	mailboxes []mailbox
	orders    []order
	arrivals  []atomic.Uint64
	seen      uint64 // arrivals
	keeper    keeper
	gates     gates

	announcers  []*GraphHold // by number, with an entry for each that has been given out
	free        []uint16
	retired     []*GraphHold // forgotten, but in a graph that may still run
	streamHolds []*StreamHold
	watched     []*StreamHold // those that are reserved
	reserved    int           // by the program, and not forgotten
	news        fifo.Queue[device.Hold]
	dismissed   bool

	present []*hold
	server  *hold
	blocks  int  // of the latest server, which divide the ring among them
	leaving bool // the server is released, and goes once it has done its work

	keeping   bool // from the launch of the keeper's hold to its release
	idleSince time.Time
}

func newHolder(t *driver.Thread, k *Kernels, gated bool) *holder {
	h := &holder{kernels: k, gated: gated, announcers: make([]*GraphHold, 1), blocks: residentBlocks}
	h.keeper.blocks = keeperBlocks(k.multiprocessors, gated)
	res := &h.res
	h.ring = ring{entries: pinned[descriptor](res, t, holderEntries), warps: residentBlocks * residentWarps}
	h.mailboxes, h.orders = pinned[mailbox](res, t, h.keeper.blocks), pinned[order](res, t, holdNumbers)
	h.arrivals, h.keeper.stream = pinned[atomic.Uint64](res, t, arrivalEntries), res.stream(t)
	h.stay = stayArg{
		ring: h.arg(), mailboxes: addressOf(h.mailboxes), orders: addressOf(h.orders), arrivals: addressOf(h.arrivals),
		entries: res.counters(t, 2*holdNumbers, h.keeper.stream), stride: holderEntries,
	}
	if gated {
		// A turn can find a millisecond of work. The sockets should get the first of it before the last is done.
		h.stay.stride = uint32(h.keeper.blocks * residentWarps)
		h.warps = max(h.warps, int(h.stay.stride)/2) // each stride can then have both directions
	}
	return h
}

// launch is safe from any goroutine.
func (h *holder) launch(t *driver.Thread, arg *stayArg, blocks int, s driver.Stream) error {
	return t.Launch(h.kernels.hold, blocks, residentWarps*warpThreads, s, unsafe.Pointer(arg))
}

func (h *holder) active() bool { return h != nil && (h.reserved > 0 || h.keeping) }

// occupied reports whether a hold waits for the host, or is going to, though none is reserved.
func (h *holder) occupied() bool { return len(h.present) > 0 || h.keeping || h.added != h.finished }

func (h *holder) reserve(placement device.Placement) (reserved device.Hold) {
	if h.keeper.spare == nil {
		h.keeper.spare = h.newGraphHold()
	}
	if placement == device.InGraph {
		if g := h.newGraphHold(); g != nil {
			reserved = g
		}
	} else if k := h.newStreamHold(); k != nil {
		reserved = k
	}
	if reserved != nil {
		h.reserved++
		h.keeper.watch(h)
	}
	if h.dismissed { // the caller may hear of the failure only after its launch
		h.dismiss()
	}
	return reserved
}

func (h *holder) forget(k device.Hold) {
	h.dropNews(k)
	if h.reserved--; h.reserved == 0 {
		h.keeper.watching.Store(false)
	}
}

func (h *holder) dropNews(k device.Hold) {
	for range h.news.Len() {
		if other := h.news.Pop(); other != k {
			h.news.Push(other)
		}
	}
}

// collect takes in the holds that have knocked or arrived.
func (h *holder) collect() {
	for _, k := range h.watched {
		k.watch()
	}
	h.collectAnnouncements()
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
		h.server.letGo()
	}
	return nil
}

func (h *holder) submit(driver.Context) error {
	if h.added == h.submitted || h.leaving {
		return nil
	}
	if len(h.present) == 0 {
		if !h.keeping {
			h.keeping = true
			h.keeper.launch()
		}
		return nil
	}
	if h.server == nil {
		h.appoint(h.present[0])
	}
	first := h.submitted
	h.submitted, h.idleSince = h.added, time.Time{}
	h.notify(first, h.server.name(h.server.turn)|uint64(uint32(h.submitted)))
	return nil
}

// appoint makes a hold the server, while no work is in flight.
func (h *holder) appoint(k *hold) {
	blocks := residentBlocks
	if k == &h.keeper.spare.hold {
		blocks = h.keeper.blocks
	}
	if blocks != h.blocks { // each block goes on from its status, which was that of another share
		for b := range blocks {
			h.mailboxes[b].status.Store(uint64(uint32(h.submitted)))
		}
	}
	h.server, h.blocks = k, blocks
}

// attend notes arrivals, and lets the keeper's hold go once it has been idle for a while, or
// at once if other workers are to take over.
func (h *holder) attend() error {
	h.collect()
	if h.gated && slices.ContainsFunc(h.watched, (*StreamHold).waitsAtGate) {
		h.watchGates(time.Now())
	}
	if own := h.keeper.spare; h.keeping && h.added == h.finished && slices.Contains(h.present, &own.hold) {
		if h.idleSince.IsZero() {
			h.idleSince = time.Now()
		}
		if h.reserved == 0 || time.Since(h.idleSince) > h.patience() {
			own.Release()
			h.keeping, h.idleSince = false, time.Time{}
		}
	}
	return h.keeper.err()
}

// settle waits for the work that has been published. The keeper's hold does that on a stream of its
// own, which the program's do not wait for. After a fault it never ends.
func (h *holder) settle() {
	const patience = time.Second
	for start := time.Now(); h.keeping && h.server == &h.keeper.spare.hold && h.busy() && h.keeper.err() == nil && time.Since(start) < patience; {
		time.Sleep(50 * time.Microsecond)
		_ = h.reap(0) // which cannot fail
	}
}

// dismiss releases every hold for good, with all the turns that may yet be launched.
func (h *holder) dismiss() {
	const farAhead = 1 << 30
	for n := range h.announcers {
		h.orders[n].release.Or(pass)
	}
	for _, k := range h.streamHolds {
		k.order.gate.Store(k.opened + farAhead)
	}
	h.notify(0, 0)
	h.present, h.server, h.leaving, h.keeping, h.dismissed = nil, nil, false, false, true
}

// close frees what the holds use, unless one may yet run.
func (h *holder) close(t *driver.Thread) (err error) {
	if h.res.err != nil { // it lacks some of its memory, and was never used
		return h.res.release(t)
	}
	h.awaitPassed()
	h.reclaim()
	h.dismiss()
	h.keeper.stop()
	unused := len(h.free)
	if h.keeper.spare != nil {
		unused++ // release waits for its stream
	}
	for _, k := range h.streamHolds {
		if k.reusable() {
			unused++
			err = cmp.Or(err, k.unequip(t))
		}
	}
	if unused < len(h.announcers)-1 {
		h.kernels.needed.Store(true)
		return err
	}
	return cmp.Or(err, h.res.release(t))
}
