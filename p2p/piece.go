package p2p

import (
	"slices"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// maxPieces bounds the pieces that one link holds.
const maxPieces = 128

// A piece is part of a granted send. A piece of host memory goes to the link as it is.
// One of GPU memory is first copied to a slot, unless the peer borrows it in place.
type piece struct {
	link.Piece
	request *request // nil once that no longer waits for the piece
	peer    *peer
	index   int // in peer.pieces
	slot    *stage.Slot
	inLink  bool
}

// feed cuts granted sends into pieces while the link has room.
func (p *peer) feed() {
	e := p.e
	for p.granted.Len() > 0 && len(p.pieces) < maxPieces {
		r := p.granted.First()
		path := r.path()
		if r.Buf.OnGPU() && (!e.gpu.HasRoom(path, len(p.pieces), e.copying) || r.hasItsShare(path)) {
			return
		}
		pc := r.cutPiece(path)
		if pc == nil {
			return
		}
		if r.cut == r.size {
			r.queue.Remove()
		}
		if pc.Private {
			e.copying++
			e.gpuWaits.Push(gpuWait{r.ticket, pc})
		} else {
			pc.put()
		}
		if path == link.ViaPinned {
			return // a batch of its own, so that it is sent while the next is copied
		}
	}
}

// hasItsShare reports whether a pair holds as many staging slots as are left for the others.
// So a peer that has stopped reading holds up no other Conn.
func (r *request) hasItsShare(path link.GPUPath) bool {
	p := r.port.peer
	return p.pair != nil && len(p.pieces) >= max(p.e.gpu.Spare(path), 1)
}

// path says how a granted send enters its link.
func (r *request) path() link.GPUPath {
	if !r.Buf.OnGPU() {
		return link.InPlace
	}
	l, ok := r.port.peer.link.(link.GPULink)
	if !ok {
		return link.ViaPinned
	}
	path := r.port.peer.e.gpu.Unblocked(l.GPUPath(r.flags&flagOnGPU != 0))
	if (path == link.InPlace || path == link.PeerAccess) && !r.mayLend() {
		return link.ViaOutbox
	}
	return path
}

// mayLend reports whether the peer may read the buffer where it lies. A pair takes buffers
// back without the peer's help, so it lends none.
func (r *request) mayLend() bool { return r.port.ch.pair == nil }

// cutPiece cuts the next piece off r. It returns nil if that needs a slot and none is free.
func (r *request) cutPiece(path link.GPUPath) *piece {
	p := r.port.peer
	out := stage.Outgoing{Data: r.Buf.Sub(r.cut, min(link.MaxChunk, r.size-r.cut))}
	if r.Buf.OnGPU() {
		out = p.e.gpu.Send(r.Buf.From(r.cut), path, len(p.pieces))
	}
	if out.Data.Len == 0 {
		return nil
	}
	pc := p.e.pieces.Get()
	*pc = piece{request: r, peer: p, index: len(p.pieces), slot: out.Slot}
	pc.Piece = link.Piece{
		Transfer: r.transfer, Offset: r.cut, Data: out.Data, Private: out.Slot != nil, Total: r.size,
		Streamed: r.flags&flagStreamed != 0 || !r.mayLend(), Sender: pc,
	}
	p.pieces = append(p.pieces, pc)
	r.cut += out.Data.Len
	r.ticket = max(r.ticket, out.Copied)
	if pc.isLent() {
		r.lent++
	}
	return pc
}

// isLent reports whether the peer's GPU reads the caller's own buffer.
func (pc *piece) isLent() bool { return !pc.Private && pc.Data.OnGPU() }

func (pc *piece) put() {
	pc.inLink = true
	pc.peer.link.Put(&pc.Piece)
	pc.peer.touch()
}

// gpuDone implements gpuWaiter: the piece has reached its slot.
func (pc *piece) gpuDone() {
	e := pc.peer.e
	e.copying--
	if pc.request == nil || pc.peer.link == nil || e.gpu.Err() != nil {
		pc.free()
	} else {
		pc.put()
	}
}

// Delivered implements link.Piece.Sender.
func (pc *piece) Delivered() {
	r, nbytes, lent := pc.request, pc.Data.Len, pc.isLent()
	pc.free()
	if r == nil {
		return
	}
	if lent {
		r.lent--
	}
	r.moved += nbytes
	switch {
	case r.ended: // and was waiting for what it had lent
		r.release()
	case r.moved == r.size:
		r.finish()
	}
}

func (pc *piece) free() {
	p := pc.peer
	last := p.pieces[len(p.pieces)-1]
	p.pieces[pc.index], last.index = last, pc.index
	p.pieces = p.pieces[:len(p.pieces)-1]
	switch {
	case pc.slot == nil:
	case pc.inLink:
		pc.slot.Release()
	default: // the GPU may still be copying into it
		p.e.gpu.ReleaseLater(pc.slot)
	}
	pc.Data, pc.request = span.Span{}, nil
	p.e.pieces.Put(pc)
}

// storedWhole reports whether the peer has all of a send, though the link may still hold some.
func (r *request) storedWhole() bool {
	if !r.matched {
		return false
	}
	stored := r.moved
	for _, pc := range r.port.peer.pieces {
		if pc.request == r {
			stored += pc.Stored
		}
	}
	return stored == r.size
}

// revoke takes r's buffer back from the link. What is lent cannot be taken back.
func (p *peer) revoke(r *request) {
	for _, pc := range p.pieces {
		if pc.request == r && !pc.isLent() {
			pc.request = nil
			if !pc.Private {
				pc.Revoke()
			}
		}
	}
	for _, l := range p.landings {
		if l.request == r {
			l.request = nil
			l.revoked.Store(true)
		}
	}
	if p.link != nil {
		p.link.Revoke()
	}
}

// dropPieces ends the pieces that a closed link still held.
func (p *peer) dropPieces() {
	for _, pc := range slices.Clone(p.pieces) {
		if pc.inLink {
			pc.Delivered()
		}
	}
}
