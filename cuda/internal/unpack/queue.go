package unpack

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/fifo"
)

// A worker is one way of getting work done. Each finishes its own in order.
type worker interface {
	counts() *progress
	// reap brings progress.finished up to date.
	reap(driver.Context) error
	// submit hands the added work to the GPU, unless too much is in flight.
	submit(driver.Context) error
}

func (p *progress) counts() *progress { return p }

const (
	maxWorkers = 5
	// A faulted kernel reports nothing, so the driver is asked whenever this
	// long passes without a finished batch.
	faultCheckInterval = 2 * time.Millisecond
)

// When a copy engine serves a copy to the host, from BenchmarkLatency,
// BenchmarkBothWays and BenchmarkSharedGPU. It answers sooner than a launch and
// does not wait for another process's time slice, but costs a driver call for
// each Move. On a GPU that no other process uses, kernels take them all: a
// transfer over sockets is then a quarter faster.
const (
	engineBytes = 64 << 10 // from this size
	fewJobs     = 8        // or among this many at the start of a batch
)

// A milestone says that ticket is finished once each worker has got this far.
type milestone struct {
	ticket device.Ticket
	ends   [maxWorkers]uint64
}

type heldJob struct {
	job
	ticket device.Ticket
}

// Queue implements device.Queue.
type Queue struct {
	ctx      driver.Context
	opts     device.QueueOptions
	pinStart func(addr uintptr) uintptr
	res      resources
	// ordersNICWrites allows the resident kernel to read what a NIC wrote.
	ordersNICWrites bool

	workers       []worker
	launcher      *launcher
	resident      *resident // nil unless opts.Resident
	holder        *holder   // nil unless opts.Holds
	toHost, toGPU *copier   // the second is nil unless opts.DriverCopies

	sealed     device.Ticket // the last batch that takes no more work
	placed     device.Ticket // the last whose work is all with the workers
	finished   device.Ticket
	openJobs   int // in the open batch
	openBytes  int // given to the resident kernel since the last Poll
	held       fifo.Queue[heldJob]
	milestones fifo.Queue[milestone]
	sources    []uintptr // a copy of the current Fold's

	quietSince time.Time // zero until a Poll has found nothing finished
	err        error
}

// NewQueue returns a Queue. pinStart gives the start of the pinned range that holds
// an address, or 0 for GPU memory.
func (k *Kernels) NewQueue(opts device.QueueOptions, pinStart func(addr uintptr) uintptr) (*Queue, error) {
	q := &Queue{ctx: k.ctx, opts: opts, pinStart: pinStart, ordersNICWrites: k.ordersNICWrites}
	err := k.ctx.Do(func(t *driver.Thread) error {
		if opts.Resident {
			q.resident = newResident(t, &q.res, k)
			q.workers = append(q.workers, q.resident)
		}
		q.launcher, q.toHost = newLauncher(t, &q.res, k), newCopier(t, &q.res, pinStart)
		q.workers = append(q.workers, q.launcher, q.toHost)
		if opts.DriverCopies {
			q.toGPU = newCopier(t, &q.res, pinStart)
			q.workers = append(q.workers, q.toGPU)
		}
		if opts.Holds && q.res.err == nil {
			q.holder = newHolder(t, k, !opts.Resident)
			q.workers, q.res.err = append(q.workers, q.holder), q.holder.res.err
		}
		if err := q.res.err; err != nil {
			return errors.Join(err, q.release(t))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

// add places a job of the open batch, or holds it back.
func (q *Queue) add(j *job) {
	if q.err != nil || j.Len <= 0 || (q.held.Len() == 0 && q.place(j)) {
		return
	}
	h := q.held.Extend()
	h.Move, h.divisor, h.ticket = j.Move, j.divisor, q.sealed+1
	h.sources = append(h.sources[:0], j.sources...)
}

// place gives j to a worker. If not all of it fits, j keeps the rest.
//
// The holder and the other workers never have work at once. Their launches could wait behind
// a cudaFree that waits for a hold, which only a later Poll releases.
func (q *Queue) place(j *job) bool {
	switch h := q.holder; {
	case h == nil:
	case h.reserved > 0 && j.FromNIC && !q.ordersNICWrites:
		q.fail(errHeldNIC)
		return true
	case h.reserved > 0:
		if q.Settled() {
			h.add(j)
		}
		return j.Len == 0
	case h.occupied():
		return false
	}
	if c := q.copierFor(&j.Move); c != nil {
		return c.add(&j.Move)
	}
	if q.suitsResident(&j.Move) {
		q.openBytes += j.Len
		q.resident.resting = false
		q.resident.add(j)
	}
	if j.Len > 0 {
		q.launcher.add(j)
	}
	return j.Len == 0
}

func (q *Queue) suitsResident(m *device.Move) bool {
	if m.FromNIC && !q.ordersNICWrites {
		return false // a launch comes after the NIC's writes, and a doorbell need not
	}
	return q.resident != nil && m.Whole == 0 && m.Len <= residentJobBytes && q.openBytes < residentBatchBytes
}

// copierFor returns nil for work that is the kernel's.
func (q *Queue) copierFor(m *device.Move) *copier {
	switch {
	case m.Op != 0, m.Whole > 0 && !q.opts.DriverCopies:
		return nil
	case q.suitsEngine(m.Len) && q.pinStart(m.Dst) != 0:
		return q.toHost
	default:
		return q.toGPU
	}
}

// suitsEngine reports whether a copy to the host is better left to a copy engine.
func (q *Queue) suitsEngine(nbytes int) bool {
	switch {
	case q.opts.DriverCopies:
		return true
	case q.opts.Resident:
		return false
	default:
		return nbytes >= engineBytes || (q.openJobs <= fewJobs && q.held.Len() == 0)
	}
}

// Poll implements device.Queue.
func (q *Queue) Poll() (device.Ticket, error) {
	if q.Holding() {
		if err := q.holder.attend(); err != nil {
			q.fail(err)
		}
	}
	if q.err != nil || (q.openJobs == 0 && q.finished == q.sealed) {
		return q.finished, q.err
	}
	if q.openJobs > 0 {
		q.sealed++
		q.openJobs = 0
	}
	if err := q.advance(); err != nil {
		q.fail(err)
	}
	return q.finished, q.err
}

func (q *Queue) advance() error {
	for _, w := range q.workers {
		if w.counts().busy() {
			if err := w.reap(q.ctx); err != nil {
				return err
			}
		}
	}
	q.placeHeld()
	if q.err != nil {
		return q.err
	}
	q.openBytes = 0
	for _, w := range q.workers {
		if err := w.submit(q.ctx); err != nil {
			return err
		}
	}
	before := q.finished
	for q.milestones.Len() > 0 && q.reached(q.milestones.At(0)) {
		q.finished = q.milestones.At(0).ticket
		q.milestones.Drop()
	}
	if q.finished != before || q.holder != nil && q.holder.reserved > 0 { // its keeper looks for faults
		q.quietSince = time.Time{}
		return nil
	}
	return q.checkForFault()
}

// placeHeld fills the room that the workers have made, and sets a milestone
// behind the batches that are then wholly theirs.
func (q *Queue) placeHeld() {
	for q.held.Len() > 0 && q.place(&q.held.At(0).job) {
		q.held.Drop()
	}
	placed := q.sealed
	if q.held.Len() > 0 {
		placed = q.held.At(0).ticket - 1
	}
	if placed == q.placed {
		return
	}
	q.placed = placed
	m := q.milestones.Extend()
	m.ticket = placed
	for i, w := range q.workers {
		m.ends[i] = w.counts().added
	}
}

func (q *Queue) reached(m *milestone) bool {
	for i, w := range q.workers {
		if w.counts().finished < m.ends[i] {
			return false
		}
	}
	return true
}

func (q *Queue) checkForFault() error {
	if q.quietSince.IsZero() {
		q.quietSince = time.Now()
		return nil
	}
	if time.Since(q.quietSince) < faultCheckInterval {
		return nil
	}
	q.quietSince = time.Time{}
	return q.ctx.Do(func(t *driver.Thread) error {
		for _, s := range q.res.streams {
			if _, err := t.Idle(s); err != nil {
				return err
			}
		}
		return nil
	})
}

// fail waits for what is on the GPU already, so that no buffer is written once
// the error is known.
func (q *Queue) fail(err error) {
	if q.err == nil {
		q.Rest()
		if q.holder != nil {
			q.holder.settle()
			q.holder.dismiss()
		}
		_ = q.ctx.Do(q.res.wait) // err is the cause of any failure here
		q.err = fmt.Errorf("cuda: GPU work failed: %w", err)
	}
}

// Rest implements device.Queue.
func (q *Queue) Rest() {
	if q.resident != nil && q.err == nil {
		q.resident.rest()
	}
}

var errClosed = fmt.Errorf("cuda: the queue is %w", fault.ErrClosed)

// Close finishes the Queue's work, waits until no kernel of its own is left,
// and frees what it holds.
func (q *Queue) Close() error {
	for q.err == nil && (q.openJobs > 0 || q.finished != q.sealed) {
		_, _ = q.Poll() // a fault shows again in release
	}
	q.Rest()
	q.err = errClosed
	return q.ctx.Do(q.release)
}

func (q *Queue) release(t *driver.Thread) (err error) {
	if q.holder != nil {
		err = q.holder.close(t)
		q.holder = nil
	}
	return cmp.Or(q.res.release(t), err)
}
