package link

import (
	"sync/atomic"

	"github.com/goccl/goccl/internal/span"
)

// A Piece is part of a transfer, on its way out.
type Piece struct {
	Transfer uint64 // the receiver's name for the transfer
	Offset   int
	// Data may be a list if it is the caller's host memory, or goes InPlace.
	Data span.Span
	// Private is set if Data is the library's own memory, which stays unchanged
	// until it is delivered and is never revoked.
	Private bool
	// Total is the size of the whole transfer.
	Total int
	// Streamed is set if the receiver has a pass of its own to make over the bytes: it
	// reduces them, or stores them past the cache. A single copy saves it nothing.
	Streamed bool
	// Sender learns when the Link no longer needs the Piece.
	Sender interface{ Delivered() }
	// Stored counts the bytes that the peer has acknowledged, on a Link that does so.
	Stored int

	delivered int
	revoked   atomic.Bool
}

// Left returns how many bytes the Link has yet to deliver.
func (p *Piece) Left() int { return p.Data.Len - p.delivered }

// Deliver notes that the Link is done with nbytes more. After the last of them the
// Link must not touch the Piece.
func (p *Piece) Deliver(nbytes int) {
	p.delivered += nbytes
	if p.Left() == 0 {
		p.Sender.Delivered()
	}
}

// Revoke says that the caller wants its buffer back. [Link.Revoke] must follow.
func (p *Piece) Revoke() { p.revoked.Store(true) }

// Revoked reports whether the caller wants its buffer back. The receiver must
// get either the bytes that Data holds now, or none.
func (p *Piece) Revoked() bool { return p.revoked.Load() }
