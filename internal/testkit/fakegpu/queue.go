package fakegpu

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"unsafe"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/reduce"
)

// maxDelay is the most Polls for which a task is put off.
const maxDelay = 3

// A task is a Move or, if it has sources, a Fold.
type task struct {
	device.Move
	srcs    []uintptr
	divisor int

	ticket device.Ticket
	delay  int
	held   bool // only a Hold can do it
}

// queue implements device.Queue. It has no lock, so that the race detector
// reports two goroutines that use it at once.
type queue struct {
	ctx  *context
	gpu  *GPU
	opts device.QueueOptions
	rand *rand.Rand
	holder

	tasks     []task
	submitted device.Ticket
	finished  device.Ticket
	open      bool
	resident  bool
	err       error

	spare    [][]uintptr // for task.srcs
	operands [][]byte
	remote   bool // one of the operands is on another GPU
}

func newQueue(c *context, opts device.QueueOptions) *queue {
	return &queue{ctx: c, gpu: c.gpu, opts: opts, rand: rand.New(rand.NewPCG(c.gpu.seed.Add(1), 0))}
}

func (q *queue) Move(m device.Move) device.Ticket {
	q.gpu.moves.Add(1)
	return q.add(task{Move: m})
}

func (q *queue) Fold(f device.Fold) device.Ticket {
	q.gpu.folds.Add(1)
	if len(f.Srcs) == 0 || f.Op == 0 {
		q.fail(errors.New("fakegpu: a Fold needs a source and an op"))
	}
	var srcs []uintptr
	if n := len(q.spare); n > 0 {
		srcs, q.spare = q.spare[n-1], q.spare[:n-1]
	}
	return q.add(task{
		Move: device.Move{Dst: f.Dst, Len: f.Len, Type: f.Type, Op: f.Op},
		srcs: append(srcs, f.Srcs...), divisor: f.Divisor,
	})
}

func (q *queue) Moves(m device.Move, runs []device.Run) (ticket device.Ticket) {
	for _, run := range runs {
		m.Dst, m.Src, m.With, m.Len = run.Dst, run.Src, run.With, run.Len
		ticket = q.Move(m)
	}
	return ticket
}

func (q *queue) Folds(f device.Fold, runs []device.Run) (ticket device.Ticket) {
	srcs, each := f.Srcs, len(f.Srcs)/len(runs)
	for i, run := range runs {
		f.Dst, f.Len, f.Srcs = run.Dst, run.Len, srcs[i*each:][:each]
		ticket = q.Fold(f)
	}
	return ticket
}

func (q *queue) add(t task) device.Ticket {
	t.ticket, t.delay = q.submitted+1, q.rand.IntN(maxDelay+1)
	t.held = q.reserved > 0
	if q.err == nil {
		q.open = true
		q.tasks = append(q.tasks, t)
		q.gpu.pending.Add(1)
	}
	return t.ticket
}

func (q *queue) Poll() (device.Ticket, error) {
	if cause := q.gpu.broken.Load(); cause != nil {
		q.fail(*cause)
	}
	if q.open {
		q.open = false
		q.submitted++
		q.gpu.batches.Add(1)
		if q.opts.Resident && !q.resident {
			q.resident = true
			q.gpu.resident.Add(1)
		}
	}
	// With none of the program's there, the queue has to launch a Hold, which can block.
	alone := q.Holding() && !q.attend()
	stuck := alone && q.gpu.blocking.Load()
	q.setOwn(alone && !stuck && len(q.tasks) > 0)
	if len(q.tasks) > 0 {
		q.advance(stuck)
	}
	return q.finished, q.err
}

// advance runs the tasks that are due, in a random order.
func (q *queue) advance(stuck bool) {
	q.rand.Shuffle(len(q.tasks), func(i, j int) { q.tasks[i], q.tasks[j] = q.tasks[j], q.tasks[i] })
	finished := q.submitted
	for i := len(q.tasks) - 1; i >= 0; i-- {
		t := &q.tasks[i]
		if t.delay > 0 || t.held && stuck {
			t.delay = max(t.delay-1, 0)
			finished = min(finished, t.ticket-1)
			continue
		}
		if err := q.run(t); err != nil {
			// Like a real fault, this is the library's bug and no ErrInvalid.
			q.fail(fmt.Errorf("fakegpu: kernel fault in %+v: %s", t.Move, err.Error()))
			return
		}
		if t.srcs != nil {
			q.spare = append(q.spare, t.srcs[:0])
		}
		*t = q.tasks[len(q.tasks)-1]
		q.tasks = q.tasks[:len(q.tasks)-1]
		q.gpu.pending.Add(-1)
	}
	q.finished = finished
}

func (q *queue) fail(err error) {
	if q.err == nil {
		q.err = err
	}
	q.gpu.pending.Add(-int64(len(q.tasks)))
	q.tasks, q.open = nil, false
	q.setOwn(false)
}

func (q *queue) Rest() {
	if q.resident {
		q.resident = false
		q.gpu.resident.Add(-1)
	}
}

func (q *queue) close() {
	for len(q.tasks) > 0 {
		_, _ = q.Poll() // an error drops the tasks
	}
	q.Rest()
	q.fail(errClosed)
}

func (q *queue) run(t *task) error {
	if t.Len == 0 {
		return nil
	}
	align := 1
	if t.Op != 0 {
		align = t.Type.Size()
		if !elem.Supports(t.Type, t.Op) || t.Len%align != 0 {
			return errors.New("bad type, op or length")
		}
	}
	memory.RLock()
	defer memory.RUnlock()
	q.operands, q.remote = q.operands[:0], false
	err := q.operand(t, t.Dst, align)
	switch {
	case t.srcs != nil:
		for _, src := range t.srcs {
			err = errors.Join(err, q.operand(t, src, align))
		}
	case t.Op != 0:
		err = errors.Join(err, q.operand(t, t.With, align), q.operand(t, t.Src, 1))
	default:
		err = errors.Join(err, q.operand(t, t.Src, 1))
	}
	if err != nil {
		return err
	}
	switch p := q.operands; {
	case t.srcs != nil:
		reduce.Fold(t.Type, t.Op, p[0], p[1:], t.divisor)
	case t.Op != 0:
		reduce.For(t.Type, t.Op)(unsafe.Pointer(&p[0][0]), unsafe.Pointer(&p[1][0]), unsafe.Pointer(&p[2][0]), t.Len)
	default:
		copy(p[0], p[1])
	}
	if q.remote {
		q.gpu.peerReads.Add(1)
		if q.gpu.lies.Load() {
			q.operands[0][t.Len/2] ^= 0x10
		}
	}
	return nil
}

// operand checks one of t's ranges and appends its bytes to q.operands.
func (q *queue) operand(t *task, addr uintptr, align int) error {
	r, err := memory.find(addr, t.Len)
	switch {
	case err != nil:
		return err
	case addr%uintptr(align) != 0:
		return fmt.Errorf("%#x is not aligned to its element", addr)
	case addr != t.Dst && max(addr, t.Dst)-min(addr, t.Dst) < uintptr(t.Len):
		return fmt.Errorf("%#x partly overlaps the destination", addr)
	case addr == t.Dst:
		r.fromNIC.Store(false)
	case r.fromNIC.Load() && q.opts.Resident && !t.FromNIC:
		return fmt.Errorf("a resident kernel may read stale data at %#x, which a NIC wrote", addr)
	}
	if !r.isOn(q.gpu) {
		if _, reached := q.ctx.peers.Load(r.gpu.id.UUID); !reached {
			return fmt.Errorf("%#x belongs to another GPU", addr)
		}
		if r.pooled {
			return fmt.Errorf("%#x is in another GPU's pool, which peer access does not cover", addr)
		}
	}
	q.remote = q.remote || r.remote || !r.isOn(q.gpu)
	q.operands = append(q.operands, r.slice(addr, t.Len))
	return nil
}
