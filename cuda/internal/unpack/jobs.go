package unpack

import (
	"fmt"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
)

// Move implements device.Queue.
func (q *Queue) Move(m device.Move) device.Ticket {
	return q.Moves(m, []device.Run{{Dst: m.Dst, Src: m.Src, With: m.With, Len: m.Len}})
}

// Moves implements device.Queue.
func (q *Queue) Moves(like device.Move, runs []device.Run) device.Ticket {
	if like.Op != 0 {
		var offsets uintptr
		for i := range runs {
			offsets |= runs[i].Dst | runs[i].With | uintptr(runs[i].Len)
		}
		q.checkElements(like.Type, like.Op, offsets)
	}
	q.openJobs += len(runs)
	if q.launchesWhole(like.Whole) {
		runs = runs[q.launcher.addMoves(&like, runs):]
	}
	j := job{Move: like}
	for _, run := range runs {
		j.Dst, j.Src, j.With, j.Len = run.Dst, run.Src, run.With, run.Len
		q.add(&j)
	}
	return q.sealed + 1
}

// Fold implements device.Queue.
func (q *Queue) Fold(f device.Fold) device.Ticket {
	return q.Folds(f, []device.Run{{Dst: f.Dst, Len: f.Len}})
}

// Folds implements device.Queue.
func (q *Queue) Folds(like device.Fold, runs []device.Run) (ticket device.Ticket) {
	each := len(like.Srcs) / len(runs)
	if each == 1 && like.Divisor <= 1 { // a copy keeps even a NaN's bits
		for i, run := range runs {
			ticket = q.Move(device.Move{Dst: run.Dst, Src: like.Srcs[i], Len: run.Len, Whole: like.Whole})
		}
		return ticket
	}
	if each == 0 || each > maxSources {
		q.fail(fmt.Errorf("a fold takes 1 to %d sources, not %d", maxSources, each))
	}
	var offsets uintptr
	for _, src := range like.Srcs {
		offsets |= src
	}
	for i := range runs {
		offsets |= runs[i].Dst | uintptr(runs[i].Len)
	}
	q.checkElements(like.Type, like.Op, offsets)
	q.openJobs += len(runs)
	first := 0
	if each == 1 && q.launchesWhole(like.Whole) {
		first = q.launcher.addDivisions(&like, runs)
	}
	q.sources = append(q.sources[:0], like.Srcs...)
	j := job{Move: device.Move{Type: like.Type, Op: like.Op, Whole: like.Whole}, divisor: max(like.Divisor, 1)}
	for i := first; i < len(runs); i++ {
		j.Dst, j.Len, j.sources = runs[i].Dst, runs[i].Len, q.sources[i*each:][:each]
		q.add(&j)
	}
	return q.sealed + 1
}

// checkElements fails the Queue on work for which the kernel would write
// nonsense. offsets is the OR of all that must be aligned to the element.
func (q *Queue) checkElements(t elem.Type, op elem.Op, offsets uintptr) {
	if !elem.Supports(t, op) || offsets&uintptr(t.Size()-1) != 0 {
		q.fail(fmt.Errorf("cannot %v %v: a bad pair, or not whole, aligned elements", op, t))
	}
}
