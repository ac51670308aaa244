package fakegpu

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/fault"
)

const (
	// firstAddr is above every address that a process can map, so that the
	// host faults on a device address.
	firstAddr = 1 << 54
	// spacing aligns regions and is the least gap between two.
	spacing = 1 << 16
	// capacity bounds one allocation.
	capacity = 64 << 30
	// poisonBytes of each allocation are filled, so that nothing relies on zeros.
	poisonBytes = 64 << 10
)

// A region is a range of device addresses and the host memory behind it.
type region struct {
	block
	addr      uintptr
	gpu       *GPU
	owner     *context // nil for a program's buffer
	pinned    bool     // the bytes are the caller's
	pooled    bool     // peer access does not cover it
	remote    bool     // it is a Map of another GPU's memory
	abandoned bool
	// fromNIC is set from the export of a dma-buf until a Queue writes to the region,
	// which shows that the NIC only reads it.
	fromNIC atomic.Bool
}

// An addressSpace never reuses an address, so a stale one is always noticed.
type addressSpace struct {
	sync.RWMutex           // read-locked while a region's bytes are in use
	regions      []*region // by address
	next         uintptr
}

// memory is shared by all GPUs of the process, like CUDA's unified addresses.
var memory = addressSpace{next: firstAddr}

func allocate(nbytes int, shareable bool) (block, error) {
	if nbytes > capacity {
		return block{}, fmt.Errorf("fakegpu: out of memory allocating %d bytes", nbytes)
	}
	b, err := newBlock(nbytes, shareable)
	if err != nil {
		return block{}, fmt.Errorf("fakegpu: allocate %d bytes: %w", nbytes, err)
	}
	for i := range min(nbytes, poisonBytes) {
		b.bytes[i] = 0xa5
	}
	return b, nil
}

func (s *addressSpace) add(r *region) uintptr {
	s.Lock()
	defer s.Unlock()
	r.addr = s.next
	s.next += uintptr(len(r.bytes)/spacing+2) * spacing
	s.regions = append(s.regions, r)
	return r.addr
}

// remove releases the regions that match, and counts them.
func (s *addressSpace) remove(match func(*region) bool) (count int, err error) {
	s.Lock()
	defer s.Unlock()
	before := len(s.regions)
	s.regions = slices.DeleteFunc(s.regions, func(r *region) bool {
		switch {
		case !match(r):
			return false
		case r.pinned:
			r.gpu.pinned.Add(-int64(len(r.bytes)))
		default:
			r.gpu.epoch = 0
			err = cmp.Or(err, r.release())
		}
		return true
	})
	return before - len(s.regions), err
}

// find returns the region, of any GPU, that holds the whole range. The caller holds the lock.
func (s *addressSpace) find(addr uintptr, nbytes int) (*region, error) {
	if addr < firstAddr {
		return nil, fault.Invalidf("%#x is a host pointer, not GPU memory", addr)
	}
	i := sort.Search(len(s.regions), func(i int) bool { return s.regions[i].addr > addr }) - 1
	if i < 0 || addr-s.regions[i].addr >= uintptr(len(s.regions[i].bytes)) {
		return nil, fault.Invalidf("%#x is not live GPU memory: freed, or never allocated", addr)
	}
	r := s.regions[i]
	if nbytes < 0 || nbytes > len(r.bytes)-int(addr-r.addr) {
		return nil, fault.Invalidf("%d bytes at %#x run past the end of their allocation", nbytes, addr)
	}
	return r, nil
}

// findOn is find for memory that g reaches without peer access.
func (s *addressSpace) findOn(g *GPU, addr uintptr, nbytes int) (*region, error) {
	r, err := s.find(addr, nbytes)
	if err == nil && !r.isOn(g) {
		return nil, fault.Invalidf("%#x belongs to another GPU", addr)
	}
	return r, err
}

func (r *region) isOn(g *GPU) bool { return r.pinned || r.gpu.id == g.id }

func (r *region) slice(addr uintptr, nbytes int) []byte { return r.bytes[addr-r.addr:][:nbytes] }
