package shm

import (
	"cmp"
	"fmt"

	"github.com/goccl/goccl/internal/link"
)

// A piece is lent when its reader copies it straight from the writer's memory, on
// the host or on a GPU, and returns it afterwards.

// One copy through the kernel can beat two through the ring only between these sizes
// of transfer. Below, the system call costs too much. Above, the data is not in cache,
// and two cores copying side by side are faster.
const leastSingleCopy, mostSingleCopy = 128 << 10, 1 << 20

// leastNotLent is the transfer from which workers and the ring beat a single copy. They cannot
// share that: threads that read one process's memory wait for each other in the kernel.
const leastNotLent = 256 << 10

type loans struct {
	pieces [maxLoans]*link.Piece
	open   int
	next   uint32
	lists  *lentLists
}

type loan struct {
	transfer     uint64
	offset, size int
	addr         uintptr
	number       uint32
}

func decodeLoan(c *cell) loan {
	return loan{
		le.Uint64(c.head[:]), int(le.Uint64(c.head[8:])), int(le.Uint32(c.head[16:])),
		uintptr(le.Uint64(c.head[24:])), le.Uint32(c.head[32:]) % maxLoans,
	}
}

func (l *peerLink) lends(p *link.Piece) bool {
	switch {
	case p.Data.OnGPU():
		return true
	case p.Total < leastSingleCopy || p.Total > mostSingleCopy || p.Total >= leastNotLent && l.cfg.Crew != nil:
		return false
	}
	return !p.Streamed && !p.Private && p.Data.List == nil && l.cut == 0 && l.out.canRead.Load() != 0
}

func (l *peerLink) lend(p *link.Piece) bool {
	c, _ := l.out.reserve(0)
	if c == nil || l.loans.open == maxLoans {
		return false
	}
	for l.loans.pieces[l.loans.next] != nil {
		l.loans.next = (l.loans.next + 1) % maxLoans
	}
	number := l.loans.next
	l.loans.pieces[number] = l.pieces.Pop()
	l.loans.open++
	l.sent += int64(p.Data.Len)

	k, addr := kindHostLoan, uintptr(p.Data.Host)
	if p.Data.OnGPU() {
		k, addr = kindGPULoan, p.Data.Addr-l.gpu.origin
		l.loans.lists.set(number, p.Data.List)
	}
	le.PutUint64(c.head[:], p.Transfer)
	le.PutUint64(c.head[8:], uint64(p.Offset))
	le.PutUint32(c.head[16:], uint32(p.Data.Len))
	le.PutUint64(c.head[24:], uint64(addr))
	le.PutUint32(c.head[32:], number)
	l.out.valid[number].Store(1)
	l.publish(c, k, 0)
	return true
}

// Revoke implements link.Link.
func (l *peerLink) Revoke() {
	l.writes.finish()
	l.reads.finish()
	for number, p := range l.loans.pieces {
		if p != nil && p.Revoked() {
			l.out.valid[number].Store(0)
		}
	}
}

func (l *peerLink) onHostLoan(s link.Sink, lent loan) (bool, error) {
	landing, err := s.Land(lent.transfer, lent.offset, lent.size, link.AsBytes)
	if landing == nil {
		return false, err
	}
	stored := 0
	if direct := landing.Direct(); direct.Len > 0 {
		var err error
		for offset, run := range direct.Runs {
			err = cmp.Or(err, readProcess(l.pid, run.Bytes(), lent.addr+uintptr(offset)))
		}
		// The writer's call may have returned meanwhile, and then the bytes are not
		// the message's. News of why it did is on its way.
		if l.in.valid[lent.number].Load() != 0 {
			if err != nil {
				return false, fmt.Errorf("reading its memory: %w", err)
			}
			stored = lent.size
		}
	}
	l.landed(landing, stored)
	l.giveBack(lent.number)
	return true, nil
}

func (l *peerLink) giveBack(number uint32) {
	m := message{kind: kindReturn}
	le.PutUint32(m.head[:], number)
	l.post(m)
}

func (l *peerLink) onReturn(number uint32) error {
	if number >= maxLoans || l.loans.pieces[number] == nil {
		return errBadCell
	}
	p := l.loans.pieces[number]
	l.loans.pieces[number] = nil
	l.loans.lists.set(number, nil)
	l.loans.open--
	p.Deliver(p.Left())
	return nil
}
