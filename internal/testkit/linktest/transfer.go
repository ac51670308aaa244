package linktest

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

// A Shape says what a Transfer is like.
type Shape struct {
	Size int
	// PieceSize cuts it into Pieces. It is a multiple of link.ChunkAlign, or 0 for one Piece.
	PieceSize int
	// SrcRun and DstRun make the memory a list with runs of that many bytes.
	SrcRun, DstRun int
	// Streamed also has the chunks pass through Write, as those of a reduction do.
	Streamed, Private bool
}

// A Transfer is bulk data on its way from one End to the other.
type Transfer struct {
	from, to  *End
	shape     Shape
	want, dst []byte
	pieces    []*piece
	held      int // pieces that are not delivered yet

	landing   int     // Landings that have not ended
	stored    []chunk // what those that have ended took
	received  int
	withdrawn atomic.Bool // the receiver has taken its memory back
}

type chunk struct{ offset, size int }

// noise has a prime length, so that a chunk in the wrong place has the wrong bytes.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 100_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// Pattern returns size bytes that differ from those of other seeds.
func Pattern(seed, size int) []byte {
	start := seed * 977 % len(noise())
	return bytes.Repeat(noise(), (start+size)/len(noise())+1)[start:][:size]
}

// Put starts a Transfer from one End to the other.
func Put(from, to *End, shape Shape) *Transfer {
	id := len(to.incoming) + 1
	tr := &Transfer{from: from, to: to, shape: shape, want: Pattern(id, shape.Size), dst: make([]byte, shape.Size)}
	to.incoming[uint64(id)] = tr
	offset := 0
	for src := range slices.Chunk(slices.Clone(tr.want), cmp.Or(shape.PieceSize, shape.Size)) {
		p := &piece{transfer: tr, src: src}
		p.Piece = link.Piece{
			Transfer: uint64(id), Offset: offset, Data: inRuns(src, shape.SrcRun), Total: shape.Size,
			Streamed: shape.Streamed, Private: shape.Private, Sender: p,
		}
		offset += len(src)
		tr.pieces = append(tr.pieces, p)
		tr.held++
		from.Link.Put(&p.Piece)
	}
	from.Link.Flush()
	return tr
}

// inRuns returns b as a list with runs of the given size, or as it is if that is 0.
func inRuns(b []byte, run int) span.Span {
	var runs []span.Span
	for part := range slices.Chunk(b, cmp.Or(run, len(b))) {
		runs = append(runs, span.Of(part))
	}
	return span.Join(runs, nil)
}

type piece struct {
	link.Piece
	transfer  *Transfer
	src       []byte
	delivered bool
}

// Delivered spoils the memory, which the Link has said that it no longer needs.
func (p *piece) Delivered() {
	from := p.transfer.from
	from.expectPoll("Delivered")
	if p.delivered {
		from.t.Errorf("the Piece at %d was delivered twice", p.Offset)
	}
	p.delivered = true
	p.transfer.held--
	clear(p.src)
}

// Delivered reports whether the Link has let go of every Piece.
func (tr *Transfer) Delivered() bool { return tr.held == 0 }

// Received counts the bytes that have landed.
func (tr *Transfer) Received() int { return tr.received }

// Complete reports whether both Ends are done with all the bytes.
func (tr *Transfer) Complete() bool {
	return tr.Delivered() && tr.landing == 0 && tr.received >= len(tr.want)
}

// Check fails the test unless the bytes that have landed are right, and each came once.
func (tr *Transfer) Check() {
	t := tr.to.t
	t.Helper()
	slices.SortFunc(tr.stored, func(a, b chunk) int { return a.offset - b.offset })
	end := 0
	for _, c := range tr.stored {
		if c.offset < end {
			t.Fatalf("%+v: the bytes from %d landed twice", tr.shape, c.offset)
		}
		end = c.offset + c.size
		if !bytes.Equal(tr.dst[c.offset:end], tr.want[c.offset:end]) {
			t.Fatalf("%+v: the bytes from %d to %d are wrong", tr.shape, c.offset, end)
		}
	}
}

// revoke takes back the sender's memory, and spoils it.
func (tr *Transfer) revoke() {
	for _, p := range tr.pieces {
		p.Revoke()
	}
	tr.from.Link.Revoke()
	for _, p := range tr.pieces {
		clear(p.src)
	}
}

// withdraw takes back the receiver's memory, and clears it.
func (tr *Transfer) withdraw() {
	tr.withdrawn.Store(true)
	tr.to.Link.Revoke()
	clear(tr.dst)
}

func (tr *Transfer) land(offset, nbytes int) *landing {
	tr.landing++
	l := &landing{transfer: tr, offset: offset, dst: tr.dst[offset:][:nbytes]}
	if !tr.shape.Streamed {
		l.direct = inRuns(l.dst, tr.shape.DstRun)
	}
	return l
}

// A landing implements link.Landing.
type landing struct {
	transfer *Transfer
	offset   int
	dst      []byte
	direct   span.Span
	done     bool
}

func (l *landing) Direct() span.Span {
	if l.transfer.withdrawn.Load() {
		return span.Span{}
	}
	return l.direct
}

func (l *landing) aligned(offset int) bool {
	return offset%link.ChunkAlign == 0 || offset == len(l.dst)
}

func (l *landing) Write(offset int, p []byte) {
	tr, end := l.transfer, offset+len(p)
	switch {
	case tr.withdrawn.Load():
	case l.done, end > len(l.dst), tr.shape.Streamed && (!l.aligned(offset) || !l.aligned(end)):
		tr.to.t.Errorf("a Write from %d to %d into a Landing of %d bytes (ended: %t)", offset, end, len(l.dst), l.done)
	default:
		copy(l.dst[offset:], p)
	}
}

func (l *landing) Unpack(int, span.Span) device.Ticket {
	l.transfer.to.t.Error("the Link called Unpack without a GPU")
	return 0
}

func (l *landing) Done(nbytes int) {
	tr := l.transfer
	tr.to.expectPoll("Done")
	if l.done || nbytes > len(l.dst) || !l.aligned(nbytes) {
		tr.to.t.Errorf("Done(%d) for a Landing of %d bytes (ended before: %t)", nbytes, len(l.dst), l.done)
		return
	}
	l.done = true
	tr.landing--
	tr.received += nbytes
	if nbytes > 0 {
		tr.stored = append(tr.stored, chunk{l.offset, nbytes})
	}
}
