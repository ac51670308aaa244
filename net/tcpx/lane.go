package tcpx

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
)

const (
	// maxChunk is the most that one announcement covers.
	maxChunk = link.MaxChunk
	// window is the most chunks in flight on a lane, in each direction.
	window = 16
	// scratchSize is how much is read at a time of a chunk that is to be reduced.
	// It stays in the level 2 cache.
	scratchSize = 256 << 10
)

// A lane is one data connection. The Link queues chunks and collects them again
// under the engine's lock. In between, the Link or any worker pumps them, under
// the lock of that direction. The counters of chunks only rise, and index the rings
// modulo window. A chunk is retired when the Link has no more to do with it.
type lane struct {
	number  int
	fd      sock.FD
	path    *path
	devmem  *devmemLane           // nil on an ordinary connection
	refusal error                 // why it lacks devmem that it should have
	err     atomic.Pointer[error] // stops the pumps
	dead    bool                  // closed here
	buried  bool                  // dead, and the peer has said how much it stored
	stats   link.ConnStats

	tx struct {
		sync.Mutex
		ring            [window]outgoing
		queued, written atomic.Uint32
		progress        int // bytes written of the first unwritten chunk

		sealer   *sealer // nil unless the lane is encrypted
		splicer  *sock.Splicer
		retired  uint32
		position int64 // of the stream after the last queued chunk
		acked    int64 // the position up to which the peer has stored it
	}
	rx struct {
		sync.Mutex
		ring        [window]incoming
		ready, read atomic.Uint32         // chunks that have a landing, and that are complete
		progress    int                   // bytes read of the first incomplete chunk
		carry       [link.ChunkAlign]byte // the start of an element whose end has not come
		opener      *opener               // nil unless the lane is encrypted
		pulse       atomic.Bool           // bytes have arrived since the last check for stalls

		announced, retired uint32
		position           int64 // of the stream after the last retired chunk
		stalled            time.Duration
	}
}

type outgoing struct {
	chunk
	end     int64 // the position of its end in the lane's stream
	gpuEnd  int64 // the same among the bytes sent from GPU memory; zero for host memory
	queued  time.Time
	splicer *sock.Splicer // nil: copy into the socket
	copied  bool          // data is no longer the caller's memory
}

type incoming struct {
	transfer     uint64
	offset, size int
	landing      link.Landing
}

func newLane(number int, s socket) *lane {
	ln := &lane{number: number, fd: s.fd, devmem: s.devmem, refusal: s.refusal}
	if s.keys != nil {
		ln.tx.sealer, ln.rx.opener = &sealer{cipher: s.keys.Out}, &opener{cipher: s.keys.In}
	}
	return ln
}

func (ln *lane) fail(err error) { ln.err.CompareAndSwap(nil, &err) }

func (ln *lane) failed() bool { return ln.err.Load() != nil }

func (ln *lane) canSend() bool { return ln.tx.written.Load() != ln.tx.queued.Load() }

func (ln *lane) canReceive() bool { return ln.rx.read.Load() != ln.rx.ready.Load() }

// Work implements cpu.Chore.
func (ln *lane) Work(w *cpu.Worker) bool {
	received := ln.pumpIn(w.Scratch(scratchSize))
	return ln.pumpOut() || received
}

// pumpOut writes until one chunk is complete or the socket is full.
func (ln *lane) pumpOut() bool {
	tx := &ln.tx
	if !ln.canSend() || !tx.TryLock() {
		return false
	}
	defer tx.Unlock()
	if !ln.canSend() || ln.failed() {
		return false
	}
	out := &tx.ring[tx.written.Load()%window]
	data := out.data
	rest := data.Sub(tx.progress, data.Len-tx.progress)
	var n int
	var err error
	switch {
	case tx.sealer != nil:
		n, err = tx.sealer.write(ln.fd, rest)
	case rest.OnGPU():
		n, err = ln.devmem.send(rest)
	case out.splicer != nil:
		n, err = out.splicer.Write(ln.fd, rest.Bytes())
	default:
		n, err = ln.fd.WriteSpan(rest)
	}
	if err != nil {
		ln.fail(err)
		return true
	}
	tx.progress += n
	if tx.progress == data.Len {
		tx.progress = 0
		tx.written.Add(1)
	}
	return n > 0
}

// pumpIn reads until one chunk is complete or the socket is empty.
func (ln *lane) pumpIn(scratch []byte) (moved bool) {
	rx := &ln.rx
	if !ln.canReceive() || !rx.TryLock() {
		return false
	}
	defer rx.Unlock()
	if !ln.canReceive() || ln.failed() {
		return false
	}
	in := &rx.ring[rx.read.Load()%window]
	for rx.progress < in.size {
		stored, arrived, err := ln.readSome(in, scratch)
		if err != nil {
			ln.fail(err)
			return true
		}
		if !arrived {
			return moved
		}
		rx.progress += stored
		rx.pulse.Store(true)
		moved = true
	}
	rx.progress = 0
	rx.read.Add(1)
	return true
}

// readSome reads once. It returns how far that took the chunk, and whether anything arrived.
func (ln *lane) readSome(in *incoming, scratch []byte) (stored int, arrived bool, err error) {
	if ln.rx.opener != nil {
		return ln.readSealed(in)
	}
	stored, err = ln.readPlain(in, scratch)
	return stored, stored > 0, err
}

func (ln *lane) readPlain(in *incoming, scratch []byte) (int, error) {
	rx := &ln.rx
	if ln.devmem.receives() {
		return ln.devmem.receive(in.landing, rx.progress, scratch[:min(len(scratch), in.size-rx.progress)])
	}
	if direct := in.landing.Direct(); direct.Len > 0 {
		return ln.fd.ReadSpan(direct.From(rx.progress))
	}
	// A read can end within an element, whose first bytes are carried over.
	carried := rx.progress % link.ChunkAlign
	start := rx.progress - carried
	buf := scratch[:min(len(scratch), in.size-start)]
	n, err := ln.fd.Read(buf[carried:])
	if n == 0 {
		return 0, err
	}
	copy(buf, rx.carry[:carried])
	whole := carried + n
	if start+whole < in.size {
		whole -= whole % link.ChunkAlign
	}
	in.landing.Write(start, buf[:whole])
	copy(rx.carry[:], buf[whole:carried+n])
	return n, nil
}

// watch reports false if the lane has work that no socket will signal.
func (ln *lane) watch(w *sock.Watcher) bool {
	if ln.failed() || ln.rx.retired != ln.rx.read.Load() || ln.devmem.awaitsPoll() {
		return false
	}
	// While the GPU holds a devmem lane's tokens, its socket is readable in vain.
	read, write := ln.canReceive() && !ln.devmem.full(), ln.canSend()
	if read || write || ln.devmem.awaitsCompletions() {
		w.Add(ln.fd, read, write)
	}
	return true
}

// revoke waits for the pumps, and copies what is left to send of revoked pieces.
// A chunk that was announced must be sent, to keep the stream in step. It must also
// hold the right bytes, since its receiver may not have heard of the failure yet.
func (ln *lane) revoke() {
	ln.rx.Lock()
	defer ln.rx.Unlock()
	ln.tx.Lock()
	defer ln.tx.Unlock()
	for i := ln.tx.written.Load(); i != ln.tx.queued.Load() && !ln.dead; i++ {
		if out := &ln.tx.ring[i%window]; out.piece.Revoked() && !out.copied {
			out.data, out.copied = out.data.Clone(), true
		}
	}
}

// pollLanes pumps the lanes, unless there are workers enough, and collects what has arrived.
func (l *peerLink) pollLanes(s link.Sink) (moved bool, err error) {
	crew := l.net.cfg.Crew
	busy, fresh, helped := 0, false, false
	for _, ln := range l.lanes {
		if ln == nil || ln.dead {
			continue
		}
		landed, err := l.land(s, ln)
		if err != nil {
			return moved, err
		}
		fresh = fresh || landed
		busy += ln.load()
	}
	if fresh {
		l.enforceDevmem()
	}
	if fresh || l.assigned {
		crew.Summon(busy)
		l.assigned = false
	}
	for _, ln := range l.lanes {
		if ln == nil || ln.dead {
			continue
		}
		// While the caller copies, nobody grants or acknowledges. So it helps with one lane at a time.
		if !crew.Working() || !helped && crew.NeedsHelp(busy) {
			sent := ln.pumpOut()
			if ln.pumpIn(l.net.scratch()) || sent {
				moved, l.assigned, helped = true, true, true
			}
		}
		if ln.devmem != nil {
			moved = l.pollDevmem(ln) || moved
		}
		if l.collect(ln) {
			l.control.putPosition(recordAck, ln.number, ln.rx.position)
			moved = true
		}
		if ln.failed() {
			// Someone is tampering with the traffic, which another lane would only hide.
			if cause := *ln.err.Load(); errors.Is(cause, auth.ErrForged) {
				return moved, cause
			}
			l.kill(ln)
			moved = true
		}
	}
	l.control.flush()
	return moved, nil
}

// load counts the directions that have a chunk waiting.
func (ln *lane) load() (n int) {
	if ln.canSend() {
		n++
	}
	if ln.canReceive() {
		n++
	}
	return n
}

func (l *peerLink) onChunk(ln *lane, body []byte) error {
	rx := &ln.rx
	in := incoming{transfer: le.Uint64(body), offset: int(le.Uint64(body[8:])), size: int(le.Uint32(body[chunkNameSize:]))}
	switch {
	case in.size == 0 || in.size > maxChunk || rx.announced-rx.retired == window:
		return errBadShape
	case !ln.dead: // else the peer sends it again, once it hears
		rx.ring[rx.announced%window] = in
		rx.announced++
		l.open++
	}
	return nil
}

// land finds places for the next chunks. It looks only a little ahead, since a
// place may be a staging slot, which is best used while it is warm.
func (l *peerLink) land(s link.Sink, ln *lane) (landed bool, err error) {
	const ahead = 2
	rx, form := &ln.rx, link.AsBytes
	if ln.devmem.receives() {
		form = link.AsFragments
	}
	for next := rx.ready.Load(); next != rx.announced && next-rx.read.Load() < ahead; next++ {
		in := &rx.ring[next%window]
		in.landing, err = s.Land(in.transfer, in.offset, in.size, form)
		if in.landing == nil {
			break
		}
		rx.ready.Add(1)
		landed = true
	}
	return landed, err
}

// collect hands the complete chunks to the Sink.
func (l *peerLink) collect(ln *lane) bool {
	rx := &ln.rx
	from, read := rx.retired, rx.read.Load()
	l.emptyInbox(ln)
	for rx.retired != read {
		l.retireIncoming(ln, rx.ring[rx.retired%window].size)
	}
	return rx.retired != from
}

func (l *peerLink) retireIncoming(ln *lane, nbytes int) {
	rx := &ln.rx
	in := &rx.ring[rx.retired%window]
	rx.retired++
	rx.position += int64(nbytes)
	ln.stats.Received += int64(nbytes)
	l.open--
	if landing := in.landing; landing != nil {
		in.landing = nil
		landing.Done(nbytes)
	}
}
