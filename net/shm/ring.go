package shm

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/reduce"
)

const (
	// cellSize is two cache lines, which processors fetch together.
	cellSize  = 128
	dataAlign = 64
	// headSize leaves room in a cell's first cache line for nearSize bytes of body.
	headSize   = 48
	nearSize   = cellSize/2 - 8 - headSize
	inlineSize = cellSize - 8 - headSize
	// maxLoans is how many pieces a peer may be reading in place.
	maxLoans = 128
)

var le = binary.LittleEndian

// A cell is one message. The reader polls the stamp, which shares a cache line with
// the message, so that a small message costs one cache miss.
type cell struct {
	stamp  atomic.Uint32 // the number of cells written, this one included
	meta   uint32        // the kind in the top 8 bits, and the body's length
	head   [headSize]byte
	inline [inlineSize]byte
}

// A ring is one direction of a Link, in shared memory. Both lengths are powers of two.
type ring struct {
	*ringHeader
	cells []cell
	data  []byte // for bodies that do not fit in their cell
}

// A ringHeader is padded so that no two writers share a cell's worth of it.
type ringHeader struct {
	// Written by the reader.
	cellsRead atomic.Uint32
	dataRead  atomic.Uint32
	_         [cellSize - 8]byte
	// asleep is set by the reader and cleared by whoever rings its bell.
	asleep  atomic.Uint32
	canRead atomic.Uint32 // the reader may read the writer's memory
	_       [cellSize - 8]byte

	// Written by the writer.
	magic     [16]byte      // random, for the reader to try reading the writer's memory
	magicAddr atomic.Uint64 // where the writer has it
	_         [cellSize - 24]byte
	valid     [maxLoans]atomic.Uint32 // the lent memory still holds what was lent
}

// maxBody is the longest body of a cell. Since bodies never wrap around, one that is
// longer than half the data might not fit in an empty ring.
func (r *ring) maxBody() int { return min(len(r.data)/2, link.MaxPayload) }

// chunkSize lets the reader start on a piece while the writer is still copying it.
func (r *ring) chunkSize() int { return min(len(r.data)/4, link.MaxPayload) }

func (r *ring) cellAt(position uint32) *cell { return &r.cells[int(position)&(len(r.cells)-1)] }

func (r *ring) bodyAt(position uint32, length int) []byte {
	return r.data[int(position)&(len(r.data)-1):][:length]
}

// place returns where in the stream of data a body starts and ends. Both sides
// work it out alike: bodies are aligned, and never wrap around.
func (r *ring) place(position uint32, length int) (start, end uint32) {
	size, capacity := uint32(length+dataAlign-1)&^(dataAlign-1), uint32(len(r.data))
	if room := capacity - position&(capacity-1); size > room {
		position += room
	}
	return position, position + size
}

type writer struct {
	ring
	written, position   uint32 // in cells, and in the stream of data
	cellsSeen, dataSeen uint32 // the reader's positions when last looked at
}

// isFull reports whether no cell is free.
func (w *writer) isFull() bool {
	if cells := uint32(len(w.cells)); w.written-w.cellsSeen >= cells {
		w.cellsSeen = w.cellsRead.Load()
		return w.written-w.cellsSeen >= cells
	}
	return false
}

// reserve returns the next cell and the room for its body, or nil if the ring is full.
func (w *writer) reserve(length int) (*cell, []byte) {
	if w.isFull() {
		return nil, nil
	}
	c := w.cellAt(w.written)
	if length <= inlineSize {
		return c, c.inline[:length]
	}
	start, end := w.place(w.position, length)
	if capacity := uint32(len(w.data)); end-w.dataSeen > capacity {
		w.dataSeen = w.dataRead.Load()
		if end-w.dataSeen > capacity {
			return nil, nil
		}
	}
	return c, w.bodyAt(start, length)
}

// fill copies a body into the room that reserve returned. It stores to the cell's first cache
// line last. The reader polls that line, and would take it back while the second is fetched.
func fill(room, body []byte) {
	if len(body) <= nearSize || len(body) > inlineSize {
		reduce.Copy(room, body)
		return
	}
	copy(room[nearSize:], body[nearSize:])
	*(*[nearSize]byte)(room) = [nearSize]byte(body)
}

// stamp hands the cell that was claimed last to the reader.
func (w *writer) stamp(c *cell) { c.stamp.Store(w.written) }

// claim moves on from the reserved cell. The reader waits at it until it is stamped.
func (w *writer) claim(c *cell, k kind, length int) {
	if length > inlineSize {
		_, w.position = w.place(w.position, length)
	}
	w.written++
	c.meta = uint32(k)<<24 | uint32(length)
}

type reader struct {
	ring
	read, position uint32 // in cells, and in the stream of data
}

func (r *reader) ready() bool { return r.cellAt(r.read).stamp.Load() == r.read+1 }

func (r *reader) prefetch() { cpu.Prefetch(&r.cellAt(r.read).head[0]) }

// peek returns the cell that is ready. Its kind is zero if it is malformed.
func (r *reader) peek() (c *cell, k kind, body []byte) {
	c = r.cellAt(r.read)
	meta := c.meta
	switch length := int(meta & (1<<24 - 1)); {
	case length <= inlineSize:
		body = c.inline[:length]
	case length > r.maxBody():
		return c, 0, nil
	default:
		start, _ := r.place(r.position, length)
		body = r.bodyAt(start, length)
	}
	return c, kind(meta >> 24), body
}

// pass moves on from the cell that peek returned.
func (r *reader) pass(body []byte) {
	r.read++
	if len(body) > inlineSize {
		_, r.position = r.place(r.position, len(body))
	}
}

// skip frees the cell that peek returned, and reports whether the writer can tell.
// Free cells are reported eight times a lap, since each report costs a cache miss.
func (r *reader) skip(body []byte) bool {
	r.pass(body)
	if len(body) > inlineSize {
		r.dataRead.Store(r.position)
	}
	if int(r.read)&(len(r.cells)/8-1) == 0 {
		r.cellsRead.Store(r.read)
		return true
	}
	return len(body) > inlineSize
}
