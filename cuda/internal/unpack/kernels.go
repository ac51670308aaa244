// Package unpack implements device.Queue on an NVIDIA GPU: descriptor rings,
// the three forms of the unpack kernel that serve them, and the copy engines.
// docs/unpack.md gives the design and its measurements.
package unpack

import (
	"cmp"
	_ "embed" // for the PTX
	"errors"
	"sync/atomic"

	"github.com/goccl/goccl/cuda/internal/driver"
)

//go:generate sh kernels/generate.sh

//go:embed kernels/unpack.ptx
var ptx string

const warpThreads = 32

// Kernels is the unpack kernel, compiled for one GPU.
type Kernels struct {
	ctx                driver.Context
	module             driver.Module
	launched, resident driver.Kernel
	hold               driver.Kernel
	multiprocessors    int
	ordersNICWrites    bool
	needed             atomic.Bool
	graphs             graphPool
}

// Load compiles the kernels in ctx, a context of dev.
func Load(dev driver.Device, ctx driver.Context) (*Kernels, error) {
	multiprocessors, err := dev.Attribute(driver.Multiprocessors)
	if err != nil {
		return nil, err
	}
	k := &Kernels{ctx: ctx, multiprocessors: multiprocessors}
	if k.ordersNICWrites, err = dev.OrdersNICWrites(); err != nil {
		return nil, err
	}
	err = ctx.Do(func(t *driver.Thread) (err error) {
		if k.module, err = t.LoadModule(ptx); err != nil {
			return err
		}
		for name, kernel := range map[string]*driver.Kernel{"unpack": &k.launched, "resident": &k.resident, "hold": &k.hold} {
			if *kernel, err = t.LoadKernel(k.module, name); err != nil {
				return errors.Join(err, t.UnloadModule(k.module))
			}
		}
		if err := k.graphs.fill(t, k.hold); err != nil {
			return errors.Join(err, k.unload(t))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}

// Needed reports whether a stream or graph of the program's has outlived a Queue with one
// of its holds in it. The kernels and their context must then stay.
func (k *Kernels) Needed() bool { return k.needed.Load() }

// Unload undoes Load, once every Queue is closed.
func (k *Kernels) Unload() error { return k.ctx.Do(k.unload) }

func (k *Kernels) unload(t *driver.Thread) error {
	return cmp.Or(k.graphs.destroy(t), t.UnloadModule(k.module))
}
