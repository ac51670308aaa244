// Package link is the contract between package p2p and the ways of reaching a
// peer, which are packages net/tcpx and net/shm.
//
// A [Link] carries two things. Frames are small and arrive in order. Bulk data goes
// as pieces, which a Link may cut into chunks and deliver in any order.
package link

import (
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/internal/span"
)

const (
	// MaxPayload is the most that a frame carries.
	MaxPayload = 64 << 10
	// MaxChunk is the largest chunk of host memory.
	MaxChunk = 512 << 10
	// ChunkAlign divides the offset of every chunk, so that none splits an element.
	ChunkAlign = 8
)

// A Link leads to one peer. Its caller holds the engine's lock, so no method blocks.
// A Link calls its Sink, and ends Pieces and Landings, only from Poll.
type Link interface {
	// Send queues a frame and keeps neither argument.
	Send(h *Header, payload []byte)
	// Put queues a Piece, which the Link holds until it has delivered all of it.
	Put(*Piece)
	// Flush starts sending what is queued. Until then, a frame may not wake a peer that sleeps.
	Flush()
	// Poll moves what it can in both directions and reports whether anything
	// moved. With thorough set it also makes the checks that are too slow for
	// a busy loop. An error is final.
	Poll(s Sink, thorough bool) (bool, error)
	// Busy reports whether the Link has unfinished work of its own.
	Busy() bool
	// Watch adds to w the sockets that signal new work. It returns false if
	// the caller should poll again without sleeping.
	Watch(w *sock.Watcher) bool
	// Revoke returns once the Link has stopped using the host memory of every
	// revoked Piece and Landing.
	Revoke()
	// Stats counts the bulk data.
	Stats() Stats
	// Close drops the Pieces and Landings that the Link holds, without ending them.
	Close()
}

// A Backlogger is a Link on which frames can pile up, if the peer does not read them.
type Backlogger interface {
	// Backlog returns about how many bytes the Link holds for such frames.
	Backlog() int
}

// A Drainer is a Link whose Poll can leave frames that have arrived behind chunks that
// workers are reading.
type Drainer interface {
	// Drain is a thorough Poll that waits for those workers.
	Drain(s Sink) error
}

// A Sink is the engine's end of a Link. Its errors mean that the peer broke the protocol.
type Sink interface {
	// Frame takes a frame, and keeps neither argument.
	Frame(h *Header, payload []byte) error
	// Land says where a chunk goes. It returns nil if there is no room yet.
	Land(transfer uint64, offset, nbytes int, form Form) (Landing, error)
}

// Form says how a Link hands over a chunk.
type Form uint8

// The forms.
const (
	AsBytes     Form = iota // through Direct or Write
	AsFragments             // through any mix of Write and Unpack, in order
	AsGPUBlock              // through one Unpack, to a receiver that asked for GPU memory
)

// A Landing is the place of one incoming chunk. Direct and Write may be called
// from any one goroutine, without the engine's lock.
type Landing interface {
	// Direct returns the host memory into which the chunk can be read as it is. That
	// may be a list. It is empty if the chunk has to pass through Write.
	Direct() span.Span
	// Write stores the chunk's bytes from offset. Unless Direct is available, both
	// ends of p are multiples of ChunkAlign or the end of the chunk.
	Write(offset int, p []byte)
	// Unpack queues a fragment of GPU memory as the chunk's bytes from offset. The
	// fragment must stay unchanged until the Ticket is done. AsGPUBlock, it may be a list.
	Unpack(offset int, src span.Span) device.Ticket
	// Done ends a Landing of which the first nbytes have arrived. A short chunk ends
	// at a multiple of ChunkAlign.
	Done(nbytes int)
}

// Stats counts the program's bytes on one Link.
type Stats struct {
	Transport      string
	Sent, Received int64
	Conns          []ConnStats
	// Former sums, by NIC, the bytes of connections that have since moved to another.
	Former []ConnStats
}

// ConnStats counts the payload bytes of one data connection.
type ConnStats struct {
	NIC            string
	Sent, Received int64
	// FromGPU and IntoGPU are the bytes among them that used devmem TCP.
	FromGPU, IntoGPU int64
	// TokensHeld counts devmem fragments not yet returned to the kernel.
	TokensHeld int64
	Dead       bool
}
