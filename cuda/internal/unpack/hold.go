package unpack

import (
	"slices"
	"sync/atomic"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
)

// These match the constants in kernels/unpack.cu.
const (
	holdNumbers    = device.MaxHolds + 1
	arrivalEntries = holdNumbers      // each may arrive while nobody looks
	pass, silent   = 1 << 32, 1 << 33 // in order.release
	leave          = 1 << 63          // in a doorbell
)

// order is Order in kernels/unpack.cu.
type order struct {
	release, arrived, dropped atomic.Uint64
	knock, gate               atomic.Uint32
}

// stayArg is Stay in kernels/unpack.cu.
type stayArg struct {
	ring                                 ringArg
	mailboxes, orders, arrivals, entries uintptr
	hold, stride                         uint32
}

// A hold is what a StreamHold and a GraphHold have in common.
type hold struct {
	holder  *holder
	number  uint16
	order   *order
	_       cpu.Gap
	turn    uint32 // the last that has arrived or is released
	release uint64 // goes into its order, once it has done its work
}

// after compares turns, which wrap around.
func after(turn, other uint32) bool { return int32(turn-other) > 0 }

// take returns a hold with a number that no kernel will use again.
func (h *holder) take() (k hold, ok bool) {
	if len(h.free) == 0 && len(h.announcers) == holdNumbers {
		h.reclaim()
	}
	switch last := len(h.free) - 1; {
	case last >= 0:
		k.number, h.free = h.free[last], h.free[:last]
	case len(h.announcers) < holdNumbers:
		k.number, h.announcers = uint16(len(h.announcers)), append(h.announcers, nil)
	default:
		return k, false
	}
	k.holder, k.order = h, &h.orders[k.number]
	k.turn = uint32(k.order.arrived.Load()) // the kernel goes on counting from there
	k.release = uint64(k.turn)
	k.order.release.Store(k.release)
	k.order.dropped.Store(0)
	k.order.knock.Store(k.turn)
	k.order.gate.Store(k.turn)
	return k, true
}

func (k *hold) argument() *stayArg {
	arg := k.holder.stay
	arg.hold = uint32(k.number)
	return &arg
}

// name returns the upper half of a doorbell that is meant for one of k's turns.
func (k *hold) name(turn uint32) uint64 { return uint64(k.number)<<48 | uint64(uint16(turn))<<32 }

func (k *hold) arrive(turn uint32) {
	k.turn = turn
	k.holder.present = append(k.holder.present, k)
}

// letGo shows the kernel its release. For a server with work in flight, reap does that later.
func (k *hold) letGo() {
	h := k.holder
	if h.dismissed {
		return
	}
	if k == h.server && h.busy() {
		h.leaving = true
		return
	}
	h.present = slices.DeleteFunc(h.present, func(other *hold) bool { return other == k })
	k.order.release.Store(k.release)
	if k == h.server || h.server == nil {
		h.server, h.leaving = nil, false
		h.notify(0, leave|k.name(uint32(k.release))) // which is quicker than the order
	}
}
