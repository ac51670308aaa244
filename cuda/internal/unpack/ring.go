package unpack

import (
	"math/bits"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
)

// A descriptor is a ring entry: the work of one warp. It is Descriptor in
// kernels/fragment.cuh.
type descriptor struct {
	// words holds dst, src and with; in a fold, dst, the position of its table
	// (with one source, its distance from dst) and the divisor; in a fold's table, the distances from dst to three sources.
	words [3]uintptr
	shape uint64 // the length, then the fields below
}

// The bit positions in descriptor.shape.
const (
	sourcesShift = 16
	typeShift    = 32
	opShift      = 40
	skewedShift  = 48
)

const (
	vectorBytes = 16
	// wholeBytes is the longest work that is never split: a page from the NIC.
	wholeBytes = 4 << 10
	// minPieceBytes is what a reducing warp has in flight of each input.
	minPieceBytes = 2 << 10
	// maxPieceBytes keeps a length within 16 bits, and warps evenly loaded.
	maxPieceBytes = 32 << 10
	// maxSources lets a fold's count fit 16 bits, and its table half a ring.
	maxSources = 1 << 15
)

// A job is a Move or, if it has sources, a Fold.
type job struct {
	device.Move
	sources []uintptr
	divisor int
}

// progress counts a worker's units of work since its start.
type progress struct{ added, submitted, finished uint64 }

func (p *progress) busy() bool { return p.finished != p.submitted }

// A ring is descriptors in pinned memory. The host appends them, and the GPU
// reads them from there.
type ring struct {
	progress
	entries []descriptor // a power of two of them
	warps   int          // over how many a large job is spread
}

// ringArg is Ring in kernels/fragment.cuh.
type ringArg struct {
	base    uintptr
	mask, _ uint32
}

func (r *ring) arg() ringArg {
	return ringArg{base: addressOf(r.entries), mask: uint32(len(r.entries) - 1)}
}

func (r *ring) room() int { return len(r.entries) - int(r.added-r.finished) }

func (r *ring) put(dst, src, with uintptr, shape uint64) {
	d := &r.entries[r.added&uint64(len(r.entries)-1)]
	d.words[0], d.words[1], d.words[2], d.shape = dst, src, with, shape
	r.added++
}

// pieceBytes returns the length of the pieces into which work is cut.
func (r *ring) pieceBytes(nbytes int) int {
	if nbytes <= wholeBytes {
		return wholeBytes
	}
	share := max(nbytes/r.warps, minPieceBytes)
	return min(1<<(bits.Len(uint(share))-1), maxPieceBytes)
}

// shapeOf returns a descriptor's shape, without its length. differences has the
// bits set in which any input's address differs from dst.
func shapeOf(t elem.Type, op elem.Op, differences uintptr) uint64 {
	if op == elem.Avg {
		op = elem.Sum
	}
	shape := uint64(t)<<typeShift | uint64(op)<<opShift
	if differences%vectorBytes != 0 {
		shape |= 1 << skewedShift
	}
	return shape
}

func shapeOfMove(m *device.Move) uint64 {
	differences := m.Dst ^ m.Src
	if m.Op != 0 {
		differences |= m.Dst ^ m.With
	}
	return shapeOf(m.Type, m.Op, differences)
}

// add appends as much of j as there is room for, and leaves the rest in j.
func (r *ring) add(j *job) {
	switch {
	case len(j.sources) > 0:
		r.addFold(j)
	case j.Len <= wholeBytes && r.room() > 0:
		r.put(j.Dst, j.Src, j.With, shapeOfMove(&j.Move)|uint64(j.Len))
		j.Len = 0
	default:
		r.addPieces(j)
	}
}

func (r *ring) addPieces(j *job) {
	shape, piece := shapeOfMove(&j.Move), r.pieceBytes(max(j.Len, j.Whole))
	nbytes := min(j.Len, r.room()*piece)
	for done := 0; done < nbytes; done += piece {
		at := uintptr(done)
		r.put(j.Dst+at, j.Src+at, j.With+at, shape|uint64(min(piece, nbytes-done)))
	}
	j.advance(nbytes)
}

// addFold gives each piece a table of its own, because warps that read the same
// line of host memory take turns. The tables go behind the pieces: the ring is
// recycled in order, so they outlive them.
func (r *ring) addFold(j *job) {
	const perEntry = len(descriptor{}.words)
	tableEntries := 0
	if len(j.sources) > 1 {
		tableEntries = ceilDiv(len(j.sources), perEntry)
	}
	piece := r.pieceBytes(max(j.Len, j.Whole))
	pieces := min(ceilDiv(j.Len, piece), r.room()/(1+tableEntries))
	var differences uintptr
	for _, src := range j.sources {
		differences |= j.Dst ^ src
	}
	shape := shapeOf(j.Type, j.Op, differences) | uint64(len(j.sources))<<sourcesShift
	nbytes, table := min(j.Len, pieces*piece), uintptr(r.added)+uintptr(pieces)
	if tableEntries == 0 {
		table = j.sources[0] - j.Dst
	}
	for done := 0; done < nbytes; done += piece {
		r.put(j.Dst+uintptr(done), table, uintptr(j.divisor), shape|uint64(min(piece, nbytes-done)))
		table += uintptr(tableEntries)
	}
	for range pieces {
		for entry := range tableEntries {
			var three [perEntry]uintptr
			copy(three[:], j.sources[entry*perEntry:])
			r.put(three[0]-j.Dst, three[1]-j.Dst, three[2]-j.Dst, 0)
		}
	}
	j.advance(nbytes)
}

func (j *job) advance(nbytes int) {
	n := uintptr(nbytes)
	j.Dst, j.Src, j.With, j.Len = j.Dst+n, j.Src+n, j.With+n, j.Len-nbytes
	for i := range j.sources {
		j.sources[i] += n
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
