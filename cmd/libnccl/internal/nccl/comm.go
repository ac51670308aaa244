package nccl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/cmd/libnccl/internal/meet"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/fault"
)

// abortPatience is how long Abort waits for resources to be freed. That can take as long
// as another communicator's kernel runs, which the caller may be about to abort too.
const abortPatience = time.Second

// A Comm is one rank's communicator.
type Comm struct {
	lib      *Library
	handle   Handle
	device   *device
	secret   meet.Secret
	name     string // the same on all ranks
	blocking bool
	cancel   context.CancelCauseFunc // ends its making
	made     *Task

	// These are set before made is over.
	gpu   GPU
	log   *slog.Logger
	desks []meet.Place // by rank
	// data carries the program's calls, and control the Splits. So a Split is not ordered among
	// calls that wait on a stream, and a communicator does not share the fate of its parent.
	data, control *comm.Comm

	busy      atomic.Int32 // Tasks that a non-blocking caller must see as in progress
	lostChild atomic.Pointer[error]
	revoked   atomic.Bool
	finalized atomic.Bool
	last      atomic.Pointer[comm.Request] // calls end in order
	lastFill  atomic.Pointer[comm.Request] // the last that writes to this rank's memory
	// unwatched is set if a call may be running, or have failed, that last does not stand for.
	unwatched atomic.Bool
	captured  atomic.Bool // a graph has one of its calls

	family    sync.Mutex
	children  map[string]int // how many of each description have been made
	lastSplit *Task

	queueing sync.Mutex
	closed   bool
	view     *comm.Comm // of data, on viewed
	viewed   uintptr
	joint    Event // ties the streams of a group together
	scratch  streamScratch
}

// Handle returns c's Handle, or 0 if c is nil.
func (c *Comm) Handle() Handle {
	if c == nil {
		return 0
	}
	return c.handle
}

// Blocking reports whether c's functions wait for their Tasks.
func (c *Comm) Blocking() bool { return c.blocking }

func (c *Comm) ready() error {
	err := c.made.state()
	if errors.Is(err, ErrInProgress) {
		return fault.Invalidf("the communicator is still being made: wait for the group's end, or until ncclCommGetAsyncError gives ncclSuccess")
	}
	return err
}

// Describe returns c's place, and its device.
func (c *Comm) Describe() (rank, size, ordinal int, err error) {
	if err := c.ready(); err != nil {
		return 0, 0, 0, err
	}
	return c.data.Rank(), c.data.Size(), c.device.ordinal, nil
}

// State returns c's asynchronous error, or ErrInProgress.
func (c *Comm) State() error {
	if err := c.made.state(); err != nil {
		return err
	}
	if c.busy.Load() > 0 {
		return ErrInProgress
	}
	if err := c.lostChild.Load(); err != nil {
		return *err
	}
	if c.revoked.Load() {
		return nil
	}
	err := c.data.Err()
	// As in NCCL, a rank that has gone is an error only once a call has needed it. PyTorch
	// relies on that when it shrinks, and when ranks exit one after the other.
	needed := c.last.Load()
	if errors.Is(err, comm.ErrClosed) {
		// NCCL's sends can end without their receiver, and DDP tidies up behind one that it never meant to take.
		needed = c.lastFill.Load()
	}
	if ResultOf(err) == RemoteError && !c.unwatched.Load() && succeeded(needed) {
		return nil
	}
	return err
}

func isOver(r *comm.Request) bool {
	if r == nil {
		return true
	}
	select {
	case <-r.Done():
		return true
	default:
		return false
	}
}

func succeeded(r *comm.Request) bool { return isOver(r) && r.Wait() == nil }

// work runs f as a Task, during which c's State is ErrInProgress if c is non-blocking.
func (c *Comm) work(f func() error) *Task {
	if c.blocking {
		return startTask(f)
	}
	c.busy.Add(1)
	return startTask(func() error {
		defer c.busy.Add(-1)
		return f()
	})
}

// Finalize refuses further calls, and waits for those that are queued.
func (c *Comm) Finalize() (*Task, error) {
	if err := c.ready(); err != nil {
		return nil, err
	}
	if c.finalized.Swap(true) {
		return nil, fault.Invalidf("the communicator has been finalized already")
	}
	return c.work(func() error {
		c.drain()
		return nil
	}), nil
}

// drain only logs a failed call. As in NCCL, that must not keep a program from tidying up.
func (c *Comm) drain() {
	err := c.last.Load().Wait()
	if c.captured.Swap(false) && !c.revoked.Load() {
		err = errors.Join(err, c.gpu.Settle()) // only the driver knows of the replays that are queued
	}
	if err != nil && !c.revoked.Load() {
		c.log.Warn("goccl: the communicator's last call failed", "err", err)
	}
}

// Revoke ends c's calls, and leaves it fit to be split, shrunk and destroyed.
func (c *Comm) Revoke() (*Task, error) {
	if err := c.ready(); err != nil {
		return nil, err
	}
	c.revoke()
	return c.work(func() error {
		c.drain()
		return nil
	}), nil
}

func (c *Comm) revoke() {
	c.revoked.Store(true)
	c.data.Abort(errors.New("the communicator was revoked"))
}

// Destroy frees c once its calls are over. Until then another thread may still Abort it.
func (c *Comm) Destroy() *Task {
	return startTask(func() error {
		defer c.lib.forget(c)
		if c.made.wait() == nil {
			c.drain()
			c.close()
		}
		return nil
	})
}

// Abort ends c's calls and frees it.
func (c *Comm) Abort() *Task {
	cause := errors.New("ncclCommAbort was called")
	c.lib.forget(c)
	c.cancel(fmt.Errorf("%w: %w", comm.ErrAborted, cause))
	closing := startTask(func() error {
		if c.made.wait() != nil {
			return nil
		}
		// Programs also abort as they exit. If this rank's calls are over, the others may finish theirs.
		if !isOver(c.last.Load()) {
			c.data.Abort(cause)
		}
		c.close()
		return nil
	})
	return startTask(func() error {
		_ = closing.Await(abortPatience) // it goes on by itself
		return nil
	})
}

// close may be repeated.
func (c *Comm) close() {
	// This comes first, since it releases a thread that waits for room in the queue.
	err := errors.Join(c.data.Close(), c.control.Close())
	c.queueing.Lock()
	defer c.queueing.Unlock()
	if c.closed {
		return
	}
	c.closed = true
	if c.joint != nil {
		err = errors.Join(err, c.joint.Close())
	}
	if err = errors.Join(err, c.scratch.close()); err != nil {
		c.log.Warn("goccl: closing a communicator", "err", err)
	}
}
