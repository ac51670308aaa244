package shm

import "github.com/goccl/goccl/internal/link"

// A reader with workers looks ahead in the ring, and hands them the chunks that it finds.
// Those still end in the ring's order, between its frames: a peer's last words must not overtake its data.

// readAhead queues copies for the cells that have arrived, as far as it can.
func (l *peerLink) readAhead(s link.Sink) (moved bool, err error) {
	if l.reads.len() == 0 {
		l.ahead = l.in
	}
	for ; l.reads.len() < maxCopies && l.ahead.ready(); moved = true {
		c, k, body := l.ahead.peek()
		begun := l.reads.len() > 0
		switch {
		case k == kindChunk && (begun || len(body) >= leastForWorkers):
			landing, err := land(s, c, body)
			if landing == nil {
				return moved, err
			}
			if l.reads == nil {
				l.reads = newCopyQueue(l.cfg.Crew)
			}
			work := l.reads.next()
			work.cell, work.body, work.landing = l.ahead.read, body, landing
			l.reads.push()
		case !begun, k != kindFrame && k != kindReturn:
			return moved, nil // it may need a landing, and later chunks must not take the last
		}
		l.ahead.pass(body)
	}
	return moved, nil
}

// workersHaveNext reports whether readAhead has queued a copy for the reader's next cell.
func (l *peerLink) workersHaveNext() bool {
	return l.reads.len() > 0 && l.reads.first().cell == l.in.read
}

// tendReads keeps the workers reading, and ends the cells that they have read.
func (l *peerLink) tendReads(s link.Sink) (bool, error) {
	moved, err := l.readAhead(s)
	q := l.reads
	if err != nil || q.len() == 0 {
		return moved, err
	}
	moved = q.tend() || moved
	for ; l.workersHaveNext() && q.first().done.Load(); moved = true {
		landing, body := q.first().landing, q.first().body
		q.retire()
		l.skip(body)
		l.landed(landing, len(body))
	}
	return moved, nil
}

// Drain implements link.Drainer. What had arrived lies within one lap of the ring, so a
// peer that keeps writing cannot hold it for longer.
func (l *peerLink) Drain(s link.Sink) error {
	for start := l.in.read; ; l.reads.finish() {
		from := l.in.read
		_, err := l.Poll(s, true)
		more := l.reads.len() > 0 || l.in.read != from && l.in.ready()
		if err != nil || !more || int(l.in.read-start) >= len(l.in.cells) {
			return err
		}
	}
}
