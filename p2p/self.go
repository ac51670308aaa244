package p2p

import (
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
)

// A selfLink leads back to its own engine, so that sending to oneself is no special case.
type selfLink struct {
	e       *localEngine
	frames  fifo.Queue[frame]
	pieces  fifo.Queue[*link.Piece]
	reading fifo.Queue[gpuRead]
	buffers payloadPool
	current frame
	starved bool // the next piece waits for a staging slot
	bytes   int64
}

type gpuRead struct {
	piece   *link.Piece
	landing link.Landing
	ticket  device.Ticket
}

func (l *selfLink) Send(h *link.Header, payload []byte) {
	l.frames.Push(frame{*h, l.buffers.clone(payload)})
}

func (l *selfLink) Put(p *link.Piece) {
	l.bytes += int64(p.Data.Len)
	l.pieces.Push(p)
}

func (l *selfLink) GPUPath(toGPU bool) link.GPUPath {
	if toGPU {
		return link.InPlace
	}
	return link.ViaPinned
}

func (l *selfLink) Poll(s link.Sink, _ bool) (moved bool, err error) {
	for ; l.frames.Len() > 0; moved = true {
		l.current = l.frames.Pop()
		if err := s.Frame(&l.current.header, l.current.payload); err != nil {
			return true, err
		}
		l.buffers.put(l.current.payload)
	}
	for ; l.reading.Len() > 0 && l.e.gpu.Done(l.reading.At(0).ticket); moved = true {
		read := l.reading.Pop()
		read.landing.Done(read.piece.Data.Len)
		read.piece.Deliver(read.piece.Left())
	}
	if l.pieces.Len() == 0 {
		return moved, nil
	}
	p, form := *l.pieces.At(0), link.AsBytes
	if p.Revoked() {
		l.pieces.Pop().Deliver(p.Left())
		return true, nil
	}
	if p.Data.OnGPU() {
		form = link.AsGPUBlock
	}
	done, size := p.Data.Len-p.Left(), p.Left()
	if form == link.AsBytes {
		size = min(size, link.MaxChunk)
	}
	landing, err := s.Land(p.Transfer, p.Offset+done, size, form)
	l.starved = landing == nil
	if l.starved {
		return moved, err
	}
	if form == link.AsGPUBlock {
		l.reading.Push(gpuRead{l.pieces.Pop(), landing, landing.Unpack(0, p.Data)})
		return true, nil
	}
	for offset, run := range p.Data.Sub(done, size).Runs {
		landing.Write(offset, run.Bytes())
	}
	landing.Done(size)
	if size == p.Left() {
		l.pieces.Pop()
	}
	p.Deliver(size)
	return true, nil
}

func (l *selfLink) Busy() bool { return l.frames.Len()+l.pieces.Len()+l.reading.Len() > 0 }

func (l *selfLink) Watch(*sock.Watcher) bool {
	return l.frames.Len() == 0 && (l.pieces.Len() == 0 || l.starved)
}

func (l *selfLink) Stats() link.Stats {
	return link.Stats{Transport: "self", Sent: l.bytes, Received: l.bytes}
}

func (*selfLink) Revoke() {}
func (*selfLink) Flush()  {}
func (*selfLink) Close()  {}
