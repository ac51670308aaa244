package unpack

import (
	"cmp"
	"sync"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
)

// pooledGraphs is how many StreamHolds of a GPU can have a graph. A rank needs one or two for
// each Comm that has calls queued.
const pooledGraphs = 64

// A graphPool lends graphs of the hold kernel. They are all made when the kernels are loaded,
// since making one may wait for every running kernel, and a hold may be waiting for the caller.
type graphPool struct {
	mu        sync.Mutex
	all, idle []*driver.KernelGraph
}

func (p *graphPool) fill(t *driver.Thread, hold driver.Kernel) error {
	for range pooledGraphs {
		g, err := t.NewKernelGraph(hold, residentBlocks, residentWarps*warpThreads, unsafe.Pointer(new(stayArg)))
		if err != nil {
			return err
		}
		p.all, p.idle = append(p.all, g), append(p.idle, g)
	}
	return nil
}

// take returns nil if all are lent.
func (p *graphPool) take() (g *driver.KernelGraph) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		g, p.idle = p.idle[last], p.idle[:last]
	}
	return g
}

// put takes back a graph of which no launch still waits for anything.
func (p *graphPool) put(g *driver.KernelGraph) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, g)
}

func (p *graphPool) destroy(t *driver.Thread) (err error) {
	for _, g := range p.all {
		err = cmp.Or(err, t.DestroyKernelGraph(g))
	}
	return err
}
