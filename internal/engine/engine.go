package engine

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/goccl/goccl/internal/auth"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/stage"
)

// An Engine is one process's end of all its links. It knows peers by the numbers that
// its owner gives them, and judges none of them: it only reports what it sees.
type Engine interface {
	// Do calls f under the lock, and then sends what f has queued.
	Do(f func(Control))
	// Register makes gpu the Engine's GPU. With devmem options it also binds the GPU's
	// memory to the NICs, which must precede Serve and the first dial.
	Register(gpu device.GPU, devmem *link.DevmemOptions) error
	// Relink replaces Config.Credentials and Config.Links, for an owner that had no use for
	// them at first. It must precede Serve and the first AddPeer.
	Relink(creds auth.Credentials, links link.Config) error
	// Serve admits the peers' connections, in the background, until Close.
	Serve(listeners []net.Listener)
	// Attach gives a peer a link that was made some other way, as in tests.
	Attach(peer int, l link.Link)
	// Close ends an Engine whose channels are all closed. It says goodbye, and waits
	// for at most the timeout until the peers have read what was sent to them.
	Close() error
}

// Config configures an Engine.
type Config struct {
	Owner Owner
	// Self is the number of the peer that is the Engine itself.
	Self int
	// Name gives a peer's name for an error, such as "rank 3".
	Name func(peer int) string
	// Card says where the Engine runs.
	Card Card
	// Sockets asks for TCP within a host too.
	Sockets bool
	Logger  *slog.Logger
	// Timeout bounds each step of making a link, and Close.
	Timeout time.Duration
	// TickPeriod is the time between calls of [Owner.Tick].
	TickPeriod time.Duration

	Credentials auth.Credentials
	// Admits says whether a proven hello is meant for this Engine. For a link, From is
	// the peer's number. This and the next two are called without the lock.
	Admits func(auth.Hello) bool
	// Handle owns an admitted connection that is no part of a link. It must return when ctx ends.
	Handle func(ctx context.Context, conn net.Conn, hello auth.Hello)
	// Rejected learns of each connection that fails the handshake.
	Rejected func(remote net.Addr, reason error)

	// Links configures the transports. The Engine fills in Logger, Timeout, Wake, GPU and Crew.
	Links link.Config
	// Stage returns the options for staging on a GPU.
	Stage func(device.Identity) stage.Options
	// Seat paces the goroutines that poll.
	Seat *cpu.Seat
	// EagerLimit is the largest message that is sent before its receiver asks. It is
	// at most link.MaxPayload and equal on all peers; -1 turns eager sends off.
	EagerLimit int
	// Observe, if set, sees every call as it ends, under the lock.
	Observe func(Record)
}

// An Owner decides what becomes of an Engine's peers. It is called under the lock.
type Owner interface {
	// Linked says that a peer has a link. What the Owner sends now goes first on it.
	Linked(c Control, peer int)
	// Unlinked says that a peer's link has ended, with ErrGoodbye or another cause. A
	// peer has one link in its life. Its calls stay pending until the Owner drops it.
	Unlinked(c Control, peer int, cause error)
	// DialFailed says that dialling has stopped, with ErrRefused or with trouble of this
	// process's own. It starts again only on [Control.Dial]. Other errors are retried.
	DialFailed(c Control, peer int, cause error)
	// TurnAway returns the last message, or nil, for a link that comes too late.
	TurnAway(peer int) []byte
	// Message takes a message from a peer's Owner, and does not keep it. An error ends the link.
	Message(c Control, from int, message []byte) error
	// Closed is asked when data comes for a channel that the Engine does not know. It
	// reports whether that was closed here. If not, the data waits for it to open.
	Closed(c Control, from int, channel uint64) bool
	// Tick marks the passing of time. elapsed is at most two periods, so that the time
	// in which this process was paused or starved does not count.
	Tick(c Control, elapsed time.Duration)
}

// What an Owner may be told.
var (
	// ErrGoodbye means that the peer is closing, and all that it sent has arrived.
	ErrGoodbye = errors.New("the peer said goodbye")
	// ErrRefused means that the peer no longer listens at any of its addresses.
	ErrRefused = errors.New("it refuses connections")
)

// Control is what an owner may do under the Engine's lock. The owner may keep it for
// the next time that it runs there.
type Control interface {
	// AddPeer introduces a peer, or updates its addresses. It is dialled when first needed.
	AddPeer(id int, p Peer)
	// State describes a peer.
	State(peer int) PeerState
	// Heard reports whether a peer has shown a sign of life since the last call.
	Heard(peer int) bool
	// Dial starts dialling a peer that has had no link.
	Dial(peer int)
	// StopDialling gives up a dial. The next need for the peer starts another.
	StopDialling(peer int)
	// Send queues a message of up to link.MaxPayload bytes for the peer's Owner, and
	// dials if need be. It is ordered with the data. Close waits for a vital one.
	Send(to int, message []byte, vital bool)
	// Drop ends a peer for good. If cause is fault.ErrClosed, the peer leaves all its
	// channels; otherwise they fail with cause.
	Drop(peer int, cause error)
	// Channel returns a channel, which it makes, unopened, if need be.
	Channel(id uint64) ChannelControl
	// Count adds a call that the owner has carried out itself to the statistics.
	Count(Record)
	// Stats returns the counters by kind of call.
	Stats() [call.Kinds]CallStats
	// Traffic returns a peer's counters. One that never had a link has no Transport.
	Traffic(peer int) link.Stats
}

// A Peer says how to reach a peer.
type Peer struct {
	// Name, if set, stands in logs for a number that would mean nothing to the program.
	Name string
	// Addrs are its TCP listener's addresses, the best first.
	Addrs []netip.AddrPort
	Card  Card
	// Hello holds the Roster, From and To with which to greet it.
	Hello auth.Hello
	// Leads is set on exactly one side of a pair. If both dial, that side's connection wins.
	Leads bool
	// InStep says that it is likely to run at the same time as this process even when
	// cores are short, so that a short spin for it beats a yield.
	InStep bool
}

// PeerState is what an Engine knows of a peer.
type PeerState struct {
	Linked, Dialling bool
	// Needed says that a call waits for the peer, or that its link has work.
	Needed bool
	// Owed says that data or a vital message waits for a link.
	Owed bool
	// DialError is why the dial under way has not succeeded so far. It names each
	// address and its socket's error.
	DialError error
	// Gone is the cause with which the peer was dropped.
	Gone error
}

// CallStats sums up the calls of one kind.
type CallStats struct {
	Calls, Bytes int64
	// Waiting is the part of Time in which the Engine had nothing to move.
	Time, Waiting time.Duration
}

// A Record describes a call that has ended.
type Record struct {
	Kind          call.Kind
	Channel       uint64
	Bytes         int
	Began         time.Time
	Time, Waiting time.Duration
	Err           error
}
