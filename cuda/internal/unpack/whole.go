package unpack

import "github.com/goccl/goccl/internal/device"

// A model's tensors come as hundreds of Runs with a Whole, and the GPU waits while the host writes
// their descriptors. Each line of the ring is a cache miss, and those overlap only if little else is
// stored in between. So such Runs bypass add and place, in loops that keep their state in registers.

// launchesWhole reports whether place would give every Run of a Whole to the launcher.
func (q *Queue) launchesWhole(whole int) bool {
	h := q.holder
	return whole > 0 && q.err == nil && q.held.Len() == 0 && !q.opts.DriverCopies && (h == nil || h.reserved == 0 && !h.occupied())
}

// addMoves appends the first Runs, as many as there is room for, and counts them.
func (r *ring) addMoves(like *device.Move, runs []device.Run) (count int) {
	piece, entries, position, end := r.pieceBytes(like.Whole), r.entries, r.added, r.finished+uint64(len(r.entries))
	for ; count < len(runs) && runs[count].Len <= int(end-position)*piece; count++ {
		run := &runs[count]
		differences := run.Dst ^ run.Src
		if like.Op != 0 {
			differences |= run.Dst ^ run.With
		}
		shape := shapeOf(like.Type, like.Op, differences)
		for done := 0; done < run.Len; done += piece {
			d, at := &entries[position&uint64(len(entries)-1)], uintptr(done)
			d.words[0], d.words[1], d.words[2], d.shape = run.Dst+at, run.Src+at, run.With+at, shape|uint64(min(piece, run.Len-done))
			position++
		}
	}
	r.added = position
	return count
}

// addDivisions is addMoves for Folds with one source each, which end an average.
func (r *ring) addDivisions(like *device.Fold, runs []device.Run) (count int) {
	piece, entries, position, end := r.pieceBytes(like.Whole), r.entries, r.added, r.finished+uint64(len(r.entries))
	for ; count < len(runs) && runs[count].Len <= int(end-position)*piece; count++ {
		run, src := &runs[count], like.Srcs[count]
		shape := shapeOf(like.Type, like.Op, run.Dst^src) | 1<<sourcesShift
		for done := 0; done < run.Len; done += piece {
			d := &entries[position&uint64(len(entries)-1)]
			d.words[0], d.words[1], d.words[2], d.shape = run.Dst+uintptr(done), src-run.Dst, uintptr(like.Divisor), shape|uint64(min(piece, run.Len-done))
			position++
		}
	}
	r.added = position
	return count
}
