package unpack

import (
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/cuda/internal/driver"
)

// watchInterval is how often a keeper asks whether the GPU has faulted, after which no hold
// would arrive or finish its work.
const watchInterval = 20 * time.Millisecond

// A keeper is the goroutine that makes a holder's driver calls, any of which can block for as
// long as a hold waits. It runs from the first hold until the Queue closes.
type keeper struct {
	stream   driver.Stream
	spare    *GraphHold    // the one that it launches, which has turns as if a graph replayed it
	blocks   int           // of that
	launches chan struct{} // has at most one, since the holder waits for the arrival
	stopped  chan struct{}
	watching atomic.Bool
	failure  atomic.Pointer[error]
}

// keeperBlocks returns the size of a keeper's hold, a power of two. On a shared GPU it does all the
// work in its process's turn. A few blocks fill the PCIe link, but copies within the GPU gain from
// more. It must still fit beside the holds that wait.
func keeperBlocks(multiprocessors int, shared bool) int {
	const most = 32
	blocks := residentBlocks
	for shared && blocks < most && 2*blocks <= multiprocessors/4 {
		blocks *= 2
	}
	return blocks
}

func (k *keeper) watch(h *holder) {
	k.watching.Store(true)
	if k.launches == nil {
		k.launches, k.stopped = make(chan struct{}, 1), make(chan struct{})
		go k.run(h)
	}
}

func (k *keeper) launch() { k.launches <- struct{}{} }

func (k *keeper) run(h *holder) {
	defer close(k.stopped)
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	arg := k.spare.argument()
	launch := func(t *driver.Thread) error { return h.launch(t, arg, k.blocks, k.stream) }
	check := func(t *driver.Thread) error {
		_, err := t.Idle(k.stream)
		return err
	}
	for {
		select {
		case _, open := <-k.launches:
			if !open {
				return
			}
			k.note(h.kernels.ctx.Do(launch))
		case <-ticker.C:
			if k.watching.Load() {
				k.note(h.kernels.ctx.Do(check))
			}
		}
	}
}

func (k *keeper) note(err error) {
	if err != nil {
		k.failure.CompareAndSwap(nil, &err)
	}
}

func (k *keeper) err() error {
	if err := k.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (k *keeper) stop() {
	if k.launches != nil {
		close(k.launches)
		<-k.stopped
	}
}
