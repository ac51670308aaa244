package shm

import (
	"errors"
	"slices"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

// Between two GPUs, the reader's kernel fetches each piece. Within a process it
// reads the caller's buffer. Across processes it reads the writer's outbox through
// CUDA IPC, since a mapping can outlive the call.
//
// Each direction is set up before its first piece:
//
//  1. The writer asks, and names its GPU.
//  2. The reader accepts if that is its own GPU in its own process, and refuses if it
//     may not or cannot reach it. Otherwise it wants proof.
//  3. The writer shows its outbox, behind which lies a known pattern.
//  4. The reader's GPU fetches the pattern, and the reader accepts only if it is right.
//
// After a refusal, pieces go through host memory.
type gpuState struct {
	own    link.GPU // this side's, from the first step of either direction
	closed bool

	// As the writer.
	asked  bool
	shown  bool
	path   link.GPUPath // valid once asked
	shared uintptr      // the outbox, once the peer may be reading it
	origin uintptr      // what the address in a loan counts from

	// As the reader.
	due     kind // the cell that the writer may send next, after its first
	mapping bool // a step of the set-up is under way
	reaches bool // the writer's memory
	mapped  uintptr
	size    int
	lists   *lentLists
	reading fifo.Queue[gpuRead]
}

// A verdict is the head of a kindGPUReply.
type verdict byte

const (
	refused verdict = iota
	accepted
	wantsProof
)

type gpuRead struct {
	landing link.Landing
	ticket  device.Ticket
	loan    loan
}

const (
	uuidSize   = len(device.Identity{}.UUID)
	handleSize = len(device.Handle{})
)

// GPUPath implements link.GPULink.
func (l *peerLink) GPUPath(toGPU bool) link.GPUPath {
	g := &l.gpu
	if !toGPU {
		return link.ViaPinned
	}
	if !g.asked {
		g.own, g.asked, g.path = l.cfg.GPU(), true, link.Undecided
		l.shareLists()
		uuid := g.own.Identity().UUID
		ask := message{kind: kindGPUAsk, body: uuid[:]}
		if l.cfg.NoPeerAccess {
			ask.head[0] = 1
		}
		l.post(ask)
	}
	return g.path
}

func (l *peerLink) onGPUAsk(noPeerAccess bool, body []byte) error {
	g, gpu := &l.gpu, l.cfg.GPU()
	switch {
	case gpu == nil || g.due != 0:
		return errors.New("it offered GPU memory unasked")
	case len(body) != uuidSize:
		return errBadCell
	}
	g.own, g.due = gpu, kindGPULoan
	uuid := [uuidSize]byte(body)
	sameGPU := uuid == gpu.Identity().UUID
	switch {
	case !sameGPU && (noPeerAccess || l.cfg.NoPeerAccess):
		l.cfg.Logger.Info("peer access is off: data from the peer's GPU goes through host memory", "peer", l.peer.Label())
		l.reply(refused)
	case !l.peer.SameProcess:
		l.reply(wantsProof)
	case sameGPU:
		g.lists = l.findLists()
		l.reply(accepted)
	default:
		l.try(func() error { return gpu.Reach(uuid) }, wantsProof)
	}
	return nil
}

func (l *peerLink) reply(v verdict) {
	switch v {
	case accepted:
		l.gpu.reaches = true
	case wantsProof:
		l.gpu.due = kindGPUShow
	}
	m := message{kind: kindGPUReply}
	m.head[0] = byte(v)
	l.post(m)
}

// try runs a step of the reader's that can block, and then replies.
func (l *peerLink) try(step func() error, ifItWorks verdict) {
	g := &l.gpu
	g.mapping = true
	var err error
	g.own.Offload(func() { err = step() }, func() {
		g.mapping = false
		switch {
		case g.closed:
			l.closeSocket()
		case err != nil:
			l.warnOfFallback(err)
			l.reply(refused)
		default:
			l.reply(ifItWorks)
		}
	})
}

func (l *peerLink) warnOfFallback(reason error) {
	l.cfg.Logger.Warn("two GPUs of this host cannot reach each other: their data goes through host memory",
		"peer", l.peer.Label(), "reason", reason)
}

func (l *peerLink) onGPUReply(v verdict) error {
	g := &l.gpu
	switch {
	case !g.asked || g.path != link.Undecided || v > wantsProof || v == wantsProof && g.shown:
		return errBadCell
	case v == refused:
		g.path = link.ViaPinned
	case v == wantsProof:
		l.showOutbox()
	case !l.peer.SameProcess:
		g.path, g.origin = link.ViaOutbox, g.shared
	case g.shown:
		g.path = link.PeerAccess
	default:
		g.path = link.InPlace
	}
	return nil
}

func (l *peerLink) showOutbox() {
	g := &l.gpu
	g.shown = true
	var outbox span.Span
	var show message
	var err error
	own := g.own // the work runs without the lock, under which g.own is set again
	own.Offload(func() { outbox, show, err = describeOutbox(own, l.peer.SameProcess) }, func() {
		switch {
		case g.closed:
		case err != nil:
			l.warnOfFallback(err)
			g.path = link.ViaPinned
		default:
			g.shared = outbox.Addr
			l.post(show)
		}
	})
}

// describeOutbox makes a cell of kindGPUShow. It can block.
func describeOutbox(gpu link.GPU, sameProcess bool) (outbox span.Span, m message, err error) {
	if outbox, err = gpu.Outbox(); err != nil {
		return outbox, m, err
	}
	seed, err := gpu.ShowPattern()
	if err != nil {
		return outbox, m, err
	}
	m.kind = kindGPUShow
	le.PutUint64(m.head[:], seed)
	le.PutUint64(m.head[8:], uint64(outbox.Len))
	if sameProcess {
		le.PutUint64(m.head[16:], uint64(outbox.Addr))
		return outbox, m, nil
	}
	handle, err := gpu.Share(outbox.Addr)
	m.body = handle[:]
	return outbox, m, err
}

func (l *peerLink) onGPUShow(c *cell, body []byte) error {
	g, gpu := &l.gpu, l.gpu.own
	if g.due != kindGPUShow || !l.peer.SameProcess && len(body) != handleSize {
		return errBadCell
	}
	g.due, g.size = kindGPULoan, int(le.Uint64(c.head[8:]))
	seed, outbox, handle := le.Uint64(c.head[:]), uintptr(le.Uint64(c.head[16:])), slices.Clone(body)
	l.try(func() (err error) {
		if !l.peer.SameProcess {
			if g.mapped, err = gpu.Map(device.Handle(handle)); err != nil {
				return err
			}
			outbox = g.mapped
		}
		return gpu.CheckPattern(outbox+uintptr(g.size), seed)
	}, accepted)
	return nil
}

func (l *peerLink) onGPULoan(s link.Sink, lent loan) (bool, error) {
	g := &l.gpu
	if !g.reaches || !l.peer.SameProcess && (lent.size > g.size || lent.addr > uintptr(g.size-lent.size)) {
		return false, errBadCell
	}
	landing, err := s.Land(lent.transfer, lent.offset, lent.size, link.AsGPUBlock)
	if landing == nil {
		return false, err
	}
	src := span.Span{Addr: g.mapped + lent.addr, Len: lent.size, List: g.lists.get(lent.number)}
	g.reading.Push(gpuRead{landing, landing.Unpack(0, src), lent})
	return true, nil
}

func (l *peerLink) finishGPUReads() (moved bool) {
	g := &l.gpu
	for ; g.reading.Len() > 0 && g.own.Done(g.reading.At(0).ticket); moved = true {
		read := g.reading.Pop()
		if l.in.valid[read.loan.number].Load() == 0 {
			read.loan.size = 0 // the writer has closed, and its memory may have changed
		}
		l.landed(read.landing, read.loan.size)
		l.giveBack(read.loan.number)
	}
	return moved
}
