package unpack

import (
	"sync/atomic"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/fifo"
)

const (
	launchEntries = 1 << 15 // 1 MiB of descriptors: 128 MiB of pages, or 1 GiB of large Moves
	launchWarps   = 4       // in a block: kLaunchWarps in kernels/batch.cuh
	// maxGroup is the most descriptors for one warp, up to kMaxGroup there. With
	// 1 the trips to the host limit the rate, and with 4 the last warps end late.
	maxGroup = 2
	// launchSpread is the warps that a large Move is cut for. More would cost
	// more in descriptors than they gain.
	launchSpread = 512
	// warpsPerMultiprocessor run at once, given the kernel's registers.
	warpsPerMultiprocessor = 20
	// maxLaunches bounds the kernels in flight. Work that waits for one of them
	// to end shares the next launch, so batches grow with the load.
	maxLaunches = 3
)

// batchArg is Batch in kernels/batch.cuh.
type batchArg struct {
	ring           ringArg
	arrivals, done uintptr
	first          uint64
	count, group   uint32
}

// A launcher serves its ring with one kernel launch per submission, on as much
// of the GPU as the work can fill.
type launcher struct {
	ring
	kernel   driver.Kernel
	stream   driver.Stream
	capacity int                // warps that the GPU runs at once
	done     []atomic.Uint64    // one pinned word: the end of the last finished launch
	inFlight fifo.Queue[uint64] // the end of each launch
	batch    batchArg
}

func newLauncher(t *driver.Thread, res *resources, k *Kernels) *launcher {
	l := &launcher{
		kernel: k.launched, stream: res.stream(t), done: pinned[atomic.Uint64](res, t, 1),
		capacity: k.multiprocessors * warpsPerMultiprocessor,
	}
	l.ring = ring{entries: pinned[descriptor](res, t, launchEntries), warps: launchSpread}
	l.batch = batchArg{ring: l.arg(), arrivals: res.counters(t, 1, l.stream), done: addressOf(l.done)}
	return l
}

func (l *launcher) reap(driver.Context) error {
	l.finished = l.done[0].Load()
	for l.inFlight.Len() > 0 && *l.inFlight.At(0) <= l.finished {
		l.inFlight.Drop()
	}
	return nil
}

func (l *launcher) submit(ctx driver.Context) error {
	count := int(l.added - l.submitted)
	if count == 0 || l.inFlight.Len() == maxLaunches {
		return nil
	}
	group := min(ceilDiv(count, l.capacity), maxGroup)
	l.batch.first, l.batch.count, l.batch.group = l.submitted, uint32(count), uint32(group)
	l.submitted = l.added
	l.inFlight.Push(l.added)
	return ctx.Do(func(t *driver.Thread) error {
		return t.Launch(l.kernel, ceilDiv(count, group*launchWarps), launchWarps*warpThreads, l.stream, unsafe.Pointer(&l.batch))
	})
}
