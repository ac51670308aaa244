package stage

import (
	"cmp"
	"slices"

	"github.com/goccl/goccl/internal/span"
)

// knownAllocations is how many one check of a list remembers: enough for the keys and values
// of every layer of a large model.
const knownAllocations = 512

type allocation struct{ start, end uintptr }

// CheckBuffer reports why v is not live memory of the GPU. It is safe from any goroutine.
// For a list it asks the driver about each allocation, and not about each of its pages.
func (s *Stager) CheckBuffer(v *span.View) error {
	switch {
	case v.List != nil:
		return s.checkList(v.Span)
	case v.Checked:
		return nil
	}
	return s.Check(v.Addr, v.Len)
}

func (s *Stager) checkList(list span.Span) error {
	epoch := uint64(s.Epoch())
	if epoch != 0 && list.List.Owned.Load() == epoch {
		return nil
	}
	from, to := list.List.Bounds()
	if start, nbytes := s.Allocation(from); nbytes > 0 && to-start <= uintptr(nbytes) {
		return s.Check(from, int(to-from)) // as for the pages of one cache
	}
	known := make([]allocation, 0, knownAllocations) // by address
	misses := 0
	for _, run := range list.Runs {
		i, _ := slices.BinarySearchFunc(known, run.Addr+1, func(a allocation, end uintptr) int { return cmp.Compare(a.end, end) })
		if i < len(known) && known[i].start <= run.Addr && uintptr(run.Len) <= known[i].end-run.Addr {
			continue
		}
		if s.Owns(run.Addr, run.Len) {
			continue
		}
		if err := s.Check(run.Addr, run.Len); err != nil {
			return err
		}
		misses++
		if misses > knownAllocations {
			continue
		}
		if start, nbytes := s.Allocation(run.Addr); nbytes > 0 {
			known = slices.Insert(known, i, allocation{start, start + uintptr(nbytes)})
		}
	}
	if misses == 0 && list.Len == list.List.Len() {
		list.List.Owned.Store(epoch)
	}
	return nil
}
