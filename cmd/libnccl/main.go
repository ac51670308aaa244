//go:build linux && cgo

// Command libnccl is built as a shared library, libgoccl-nccl.so: the Go half of a libnccl.so.2 that runs
// on goccl. The C half, in front, exports NCCL's names and loads this one. make libnccl builds both.
package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"runtime/cgo"
	"slices"
	"time"
	"unsafe"

	"github.com/goccl/goccl/cmd/libnccl/internal/meet"
	"github.com/goccl/goccl/cmd/libnccl/internal/nccl"
)

// patience is how long an await keeps its thread, which meanwhile takes no signals.
const patience = 20 * time.Millisecond

var library = nccl.New(platform, readSettings)

func main() {}

// report returns the code for err, and writes its text to why.
func report(err error, why *C.char) C.int {
	if err != nil && !errors.Is(err, nccl.ErrInProgress) {
		text := unsafe.Slice((*byte)(unsafe.Pointer(why)), C.goccl_why_bytes)
		text[copy(text[:len(text)-1], err.Error())] = 0
	}
	return C.int(nccl.ResultOf(err))
}

//export gocclQueue
func gocclQueue(first *C.struct_goccl_call, count C.int, why *C.char) C.int {
	calls := slices.Grow(make([]nccl.Call, 0, 1), int(count))[:count] // a lone call stays off the heap
	for i, c := range unsafe.Slice(first, count) {
		calls[i] = nccl.Call{
			Kind: nccl.Kind(c.kind), Comm: nccl.Handle(c.comm), Stream: uintptr(c.stream),
			Send: uintptr(c.send), Recv: uintptr(c.recv), Count: uint64(c.count),
			Type: int(c.datatype), Op: int(c.op), Peer: int(c.peer), Scaled: c.scaling != C.goccl_unscaled,
		}
		if c.scaling == C.goccl_by_address {
			calls[i].Scalar.Addr = uintptr(c.scalar)
		} else {
			calls[i].Scalar.Bits = uint64(c.scalar)
		}
	}
	return report(library.Queue(calls), why)
}

//export gocclManage
func gocclManage(raw *C.struct_goccl_order, why *C.char) C.int {
	return report(order{raw, why}.perform(), why)
}

type order struct {
	c   *C.struct_goccl_order
	why *C.char
}

func (o order) perform() error {
	switch o.c.verb {
	case C.goccl_new_id:
		return o.giveID(library.NewID())
	case C.goccl_init:
		id, err := meet.Decode(*o.id())
		if err != nil {
			return err
		}
		blocking := o.blocking(true)
		made, task, err := library.Init(id, int(o.c.rank), int(o.c.size), int(o.c.device), blocking)
		o.c.made = C.uintptr_t(made.Handle())
		return o.leave(task, blocking, err)
	case C.goccl_alloc:
		addr, err := library.Alloc(uint64(o.c.bytes))
		o.c.address = C.uintptr_t(addr)
		return err
	case C.goccl_free:
		task, err := library.Free(uintptr(o.c.address))
		return o.leave(task, true, err)
	case C.goccl_await:
		handle := cgo.Handle(o.c.task)
		err := handle.Value().(*nccl.Task).Await(patience)
		if !errors.Is(err, nccl.ErrInProgress) {
			handle.Delete()
		}
		return err
	}
	c, err := library.Comm(nccl.Handle(o.c.comm))
	if err != nil {
		return err
	}
	return o.performOn(c)
}

func (o order) performOn(c *nccl.Comm) (err error) {
	var (
		made *nccl.Comm
		task *nccl.Task
	)
	switch blocking := o.blocking(c.Blocking()); o.c.verb {
	case C.goccl_async_error:
		o.c.state = report(c.State(), o.why)
		return nil
	case C.goccl_describe:
		rank, size, device, err := c.Describe()
		o.c.rank, o.c.size, o.c.device = C.int(rank), C.int(size), C.int(device)
		return err
	case C.goccl_grow_id:
		return o.giveID(c.GrowID())
	case C.goccl_destroy:
		return o.leave(c.Destroy(), true, nil)
	case C.goccl_abort:
		return o.leave(c.Abort(), true, nil)
	case C.goccl_finalize:
		task, err = c.Finalize()
	case C.goccl_revoke:
		task, err = c.Revoke()
	case C.goccl_split:
		made, task, err = c.Split(int(o.c.color), int(o.c.key), blocking)
	case C.goccl_shrink:
		made, task, err = c.Shrink(o.excluded(), o.c.abort_parent != 0, blocking)
	case C.goccl_grow:
		made, task, err = c.Grow(int(o.c.size), blocking)
	}
	o.c.made = C.uintptr_t(made.Handle())
	return o.leave(task, c.Blocking(), err)
}

// leave hands the front a task to await or, if the caller will poll for its end, says that it is in progress.
func (o order) leave(task *nccl.Task, awaited bool, err error) error {
	switch {
	case err != nil:
		return err
	case !awaited:
		return nccl.ErrInProgress
	}
	o.c.task = C.uintptr_t(cgo.NewHandle(task))
	return nil
}

func (o order) id() *[meet.IDBytes]byte { return (*[meet.IDBytes]byte)(unsafe.Pointer(&o.c.id)) }

func (o order) giveID(id meet.ID, err error) error {
	if err == nil {
		*o.id() = id.Encode()
	}
	return err
}

func (o order) blocking(inherited bool) bool {
	if o.c.blocking == C.goccl_inherit {
		return inherited
	}
	return o.c.blocking != 0
}

func (o order) excluded() (ranks []int) {
	for _, rank := range unsafe.Slice(o.c.excluded, o.c.excluded_count) {
		ranks = append(ranks, int(rank))
	}
	return ranks
}
