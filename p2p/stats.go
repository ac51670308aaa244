package p2p

import (
	"cmp"
	"time"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

type stats struct {
	calls [call.Kinds]engine.CallStats
	brief [call.Kinds]time.Duration // see briefSample

	// idle sums up the time in which calls were pending and nothing moved.
	idle      time.Duration
	idleSince time.Duration // zero unless that is so now
}

func (s *stats) add(kind call.Kind, nbytes int, took, waiting time.Duration) {
	sum := &s.calls[kind]
	sum.Calls++
	sum.Bytes += int64(nbytes)
	sum.Time += took
	sum.Waiting += waiting
}

// record counts a call that has just ended, and returns how long it took. began is
// zero if it never had to wait, and idle is the engine's idle time before it.
func (e *localEngine) record(ch *channel, kind call.Kind, nbytes int, began, idle time.Duration, err error) time.Duration {
	now := e.now()
	if e.stats.idleSince != 0 {
		e.endIdle(now)
	}
	began = cmp.Or(began, now)
	took := now - began
	waiting := min(e.stats.idle-idle, took)
	if kind.InParts() {
		return took // its caller counts the whole
	}
	if e.cfg.Observe == nil {
		e.stats.add(kind, nbytes, took, waiting)
	} else {
		e.count(engine.Record{Kind: kind, Channel: ch.id, Bytes: nbytes, Began: e.epoch.Add(began), Time: took, Waiting: waiting, Err: err})
	}
	return took
}

func (e *localEngine) count(r engine.Record) {
	e.stats.add(r.Kind, r.Bytes, r.Time, r.Waiting)
	if e.cfg.Observe != nil {
		e.cfg.Observe(r)
	}
}

// beginIdle returns the time.
func (e *localEngine) beginIdle() time.Duration {
	now := e.now()
	if e.stats.idleSince == 0 && e.calls > 0 {
		e.stats.idleSince = now
	}
	return now
}

func (e *localEngine) endIdle(now time.Duration) {
	e.stats.idle += now - e.stats.idleSince
	e.stats.idleSince = 0
}
