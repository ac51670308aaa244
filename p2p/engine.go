package p2p

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/net/shm"
	"github.com/goccl/goccl/net/tcpx"
)

// A localEngine implements engine.Engine. It dials peers, matches their messages, controls
// the flow, and runs the schedules that make up every call. Its owner is a job or an
// [Endpoint]. The way of a call through the files is:
//
//	call.go      checks the buffers, takes the engine's lock and waits (future.go)
//	pair.go      does so for a Conn, whose Reads and Writes are in ask.go and service.go
//	stream.go    does so for calls on a stream, which batch.go starts when the stream gets there
//	row.go       keeps those in order, and handover.go lets them do without the lock
//	run.go       runs the call's schedule, posting a request for each step that is ready
//	send.go      sends a small message at once (credit.go), and announces any other
//	recv.go      matches a message (match.go), and grants a large one
//	piece.go     hands a granted message to the peer's link, in pieces
//	landing.go   puts the chunks that arrive in place, reducing them on the way
//	progress.go  polls the links and the GPU, and tells runs what has finished
//
// One lock guards an engine and all that hangs off it. Nothing that can block happens
// under it.
type localEngine struct {
	// These never change, once there is a peer.
	cfg     engine.Config
	epoch   time.Time
	sockets link.Striped
	shared  link.Transport // nil if peers on this host are reached over TCP
	crew    *cpu.Crew
	watcher *sock.Watcher
	kicks   chan struct{} // end the background goroutine's nap

	ctx        context.Context // ends with the engine
	stop       context.CancelFunc
	goroutines errgroup.Group

	drivers  atomic.Int32 // callers that are polling
	sweepDue atomic.Bool

	_         cpu.Gap
	admission admission // has a lock of its own, which is taken before mu
	_         cpu.Gap

	spareAsks     spares[ask]
	spareServices spares[service]

	// mu guards all the rest.
	mu      cpu.Mutex
	closing bool

	peers    map[int]*peer
	linked   []*peer // have or had a link
	unlinked bool    // some of those no longer have it
	hot      []*peer // may have work, so are polled in every round
	dirty    []*peer // have frames to flush
	polling  *peer   // whose link is in Poll
	dialling int

	channels    map[uint64]*channel
	calls       int                  // pending
	wildcards   int                  // posted receives from any source
	finished    fifo.Queue[*request] // whose runs have not been told yet
	transfers   transferTable
	collectives int // pending
	quick       quick

	regions   map[Handle]*Region
	services  int           // the calls among the pending ones that peers have asked for
	nextWatch time.Duration // see watchForAsks

	gpu        *stage.Stager
	gpuWaits   fifo.Queue[gpuWait]
	landed     fifo.Queue[*landing] // in their slots, until the GPU has room for them
	stalled    fifo.List[request]   // wait for a stream, a slot or scratch memory
	batches    int
	rows       []*channel // whose row is open
	nextTakeIn time.Duration
	captured   map[device.Hold]*batch
	copying    int // pieces on their way to a slot

	sharing    fifo.List[sharing] // the channels with collectives for their arenas
	arenaBytes int

	visits uint64 // counts calls, so that the background goroutine knows of callers
	parked bool   // the background goroutine sleeps in the watcher
	clock  clock
	stats  stats

	// Memory for reuse, so that a steady state allocates none.
	header   link.Header
	gathered []byte
	extents  extentGroup
	fold     stage.Fold
	scratch  stage.Scratch
	payloads payloadPool
	futures  fifo.Pool[future]
	runs     fifo.Pool[run]
	arrivals fifo.Pool[arrival]
	pieces   fifo.Pool[piece]
	landings fifo.Pool[landing]
	nextTrim time.Duration // of the spares
}

// NewEngine is for package comm, which alone can name its types.
func NewEngine(cfg engine.Config) (engine.Engine, error) {
	e, err := newEngine(cfg)
	if err != nil {
		return nil, err
	}
	return e, nil
}

func newEngine(cfg engine.Config) (*localEngine, error) {
	watcher, err := sock.NewWatcher()
	if err != nil {
		return nil, err
	}
	e := &localEngine{
		cfg: cfg, epoch: time.Now(), watcher: watcher, kicks: make(chan struct{}, 1),
		peers: make(map[int]*peer), channels: make(map[uint64]*channel), captured: make(map[device.Hold]*batch),
	}
	e.ctx, e.stop = context.WithCancel(context.Background())

	e.makeTransports()

	self := e.addPeer(cfg.Self)
	self.nearby, self.link = true, &selfLink{e: e}
	e.linked = append(e.linked, self)

	cpu.AddPoller(1)
	e.spawn(e.background)
	return e, nil
}

func (e *localEngine) makeTransports() {
	cfg := &e.cfg
	links := cfg.Links
	links.Logger, links.Timeout, links.Wake, links.GPU = cfg.Logger, cfg.Timeout, e.wake, e.linkGPU
	links.Serve = e.serveListener
	links.Encrypt = cfg.Credentials.Encrypts()
	e.crew = cpu.StartCrew(links.Workers, links.CPUs)
	links.Crew = e.crew
	e.sockets = tcpx.NewTransport(links)
	if !cfg.Sockets {
		e.shared = shm.NewTransport(links)
	}
}

func (e *localEngine) closeTransports() (err error) {
	e.crew.Stop()
	if e.shared != nil {
		err = e.shared.Close()
	}
	return errors.Join(err, e.sockets.Close())
}

// Relink implements engine.Engine. Without peers, no link uses what it replaces.
func (e *localEngine) Relink(creds auth.Credentials, links link.Config) error {
	err := e.closeTransports()
	e.mu.Lock()
	defer e.unlock()
	e.cfg.Credentials, e.cfg.Links = creds, links
	e.makeTransports()
	return err
}

// spawn runs f on a goroutine that Close waits for.
func (e *localEngine) spawn(f func()) {
	e.goroutines.Go(func() error {
		f()
		return nil
	})
}

// Do implements engine.Engine.
func (e *localEngine) Do(f func(engine.Control)) {
	e.mu.Lock()
	defer e.unlock()
	e.takeIn()
	f(e.control())
}

// wake has the links polled, one of which has news that no socket signals.
func (e *localEngine) wake() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sweepDue.Store(true) // the link may be one that nobody polls
	e.kick()
}

// Close implements engine.Engine.
func (e *localEngine) Close() error {
	e.admission.close()
	err := e.hangUp()
	_ = e.goroutines.Wait()
	cpu.AddPoller(-1)
	e.forgetExposure()

	e.mu.Lock()
	e.parked = false
	e.watcher.Close()
	gpu := e.gpu
	e.gpu = nil
	e.mu.Unlock()

	if gpu != nil {
		err = errors.Join(err, gpu.Close())
	}
	return errors.Join(err, e.closeTransports())
}

// hangUp ends every link and call, and tells the engine's goroutines to stop.
func (e *localEngine) hangUp() (err error) {
	ctx, cancel := context.WithTimeout(e.ctx, e.cfg.Timeout)
	defer cancel()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closing = true
	for _, p := range e.linked {
		p.sayGoodbye()
	}
	for _, id := range slices.Sorted(maps.Keys(e.peers)) {
		p := e.peers[id] // nil if it has been forgotten meanwhile
		heard := func() bool { return id == e.cfg.Self || p == nil || p.link == nil && !p.owed }
		if !e.sleepUntil(ctx, heard) && err == nil {
			err = fault.Blame(id, fault.ErrPeerLost, "%s did not take its last messages within %v", e.cfg.Name(id), e.cfg.Timeout)
		}
	}
	for _, p := range e.peers {
		p.drop(fault.ErrClosed)
	}
	// Only work on the GPU can be left, and its buffers must not be returned early.
	e.sleepUntil(context.Background(), func() bool { return e.calls == 0 })
	e.stop()
	e.kick()
	return err
}

// sleepUntil leaves progress to the background goroutine, and reports whether done
// came to hold before ctx ended. It serves the rare waits, for which a wake-up of their
// own is not worth its code.
func (e *localEngine) sleepUntil(ctx context.Context, done func() bool) bool {
	for nap := 50 * time.Microsecond; !done(); nap = min(2*nap, 10*time.Millisecond) {
		if ctx.Err() != nil {
			return false
		}
		e.flush()
		e.kick()
		e.mu.Unlock()
		time.Sleep(nap)
		e.mu.Lock()
	}
	return true
}
