package engine

import (
	"context"
	"time"
	"unsafe"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/span"
)

// Wildcards for a receive.
const (
	AnySource = -1
	AnyTag    = -1
)

// A Channel is an ordered list of peers, with a matching space and a fate of its own.
// Its calls name a peer by its index in that list. They take the Engine's lock, and
// are safe from any goroutine. Arguments go by value, or through
// [Lend], so that they stay off the heap.
//
// A call that is cancelled or cannot be carried out fails the Channel, unless it is a
// receive that has met no message, or a Send or Recv with an unfit buffer.
type Channel interface {
	// Run carries out a collective, and Start starts one.
	Run(ctx context.Context, c *Call) error
	Start(ctx context.Context, c Call) Future
	// Exchange carries out a Send, a Recv or a SendRecv, and StartExchange starts one.
	Exchange(ctx context.Context, x *Exchange) (Status, error)
	StartExchange(ctx context.Context, x Exchange) Future
	// Enqueue puts calls on GPU buffers on a stream, where they start together, or into the graph
	// that captures it. ctx governs the queueing and, if lasting, the calls. A later failure of
	// any fails the Channel. It keeps the calls. The Future is of use only if lasting.
	Enqueue(ctx context.Context, stream uintptr, calls []Queued, lasting bool) (Future, error)
	// RunPart carries out one part of a collective in parts, on host memory and by the given
	// Schedule. It is left out of the statistics, and returns the time in which nothing moved.
	RunPart(ctx context.Context, c Call, s *Schedule) (waiting time.Duration, err error)
	// SendValue is a Send from host memory that only a RecvValue may receive.
	SendValue(ctx context.Context, m Message) error
	// RecvNew carries out a RecvNew or a RecvValue, whose buffer has only a type. alloc returns host
	// memory for the elements of its message. It runs under the lock only for a small one.
	RecvNew(ctx context.Context, x Exchange, alloc func(count int) span.Span) (Status, error)
	// Reject fails the Channel for an invalid collective, whose peers must not be left waiting.
	Reject(kind call.Kind, cause error)
}

// A Call is a collective whose arguments are valid. A buffer that holds one share
// is only that share, and a buffer that is not used is empty.
type Call struct {
	Sig      call.Signature
	Dst, Src span.View
	InPlace  bool
	// Bytes is the size of all blocks together, and is equal on all peers except in AllToAllV.
	Bytes int
	// DstCounts and SrcCounts give the shares, in elements, of the uneven forms.
	DstCounts, SrcCounts []int
}

// Lend lets arguments stay on the stack when they are passed to Run or Exchange. Those keep nothing. The
// compiler cannot know that of an interface, and a copy would add a tenth to a small call.
//
// Inlined, the result could stay an integer, which goes stale when the stack moves.
//
//go:noinline
//go:nosplit
func Lend[T Call | Exchange](arguments *T) *T {
	address := uintptr(unsafe.Pointer(arguments))
	return *(**T)(unsafe.Pointer(&address))
}

// An Exchange is a call with tagged messages. It uses the halves that its Kind has.
type Exchange struct {
	Kind       call.Kind
	Send, Recv Message
}

// A Message is one half of an Exchange.
type Message struct {
	Buf       span.View
	Peer, Tag int
}

// A Queued is a call for a stream: the Exchange if that has a Kind, and otherwise the Call.
type Queued struct {
	Call     Call
	Exchange Exchange
}

// IsCollective reports whether q is its Call.
func (q *Queued) IsCollective() bool { return q.Exchange.Kind == 0 }

// Kind returns q's operation.
func (q *Queued) Kind() call.Kind { return max(q.Exchange.Kind, q.Call.Sig.Kind) }

// Buffers returns what q writes and what it reads.
func (q *Queued) Buffers() (dst, src *span.View) {
	if q.IsCollective() {
		return &q.Call.Dst, &q.Call.Src
	}
	return &q.Exchange.Recv.Buf, &q.Exchange.Send.Buf
}

// Status describes a received message. Count is in elements.
type Status struct{ Source, Tag, Count int }

// A Future is a call that runs while its caller does other things.
type Future interface {
	// Done is closed when the call is over.
	Done() <-chan struct{}
	// Wait helps the call along, and returns its result.
	Wait() (Status, error)
}

// ChannelControl is what an owner may do with a channel under the Engine's lock. Data
// can come before the call that makes a channel here, so one may exist unopened. These
// methods, and a Supervisor's, name a peer by its number.
type ChannelControl interface {
	// Open gives the channel its peers, the Engine's own number among them.
	Open(peers []int, s Supervisor) Channel
	// Fail ends every pending and later call with cause, on this side only. The first cause stays.
	Fail(cause error)
	// Err returns why the channel has failed, or nil.
	Err() error
	// Leave notes that a peer has closed the channel. What it sent can still be received.
	Leave(peer int, cause error)
	// Left returns the cause given to Leave, or nil.
	Left(peer int) error
	// Close fails the pending calls with fault.ErrClosed, and forgets the channel.
	Close()

	// Waits yields, for each peer, the oldest collective and the oldest tagged message
	// that wait for it, and last the oldest receive from AnySource.
	Waits(yield func(Wait) bool)
	// Lacks reports whether collective seq still needs something from a peer.
	Lacks(peer int, seq uint32) bool
	// Calls yields the pending calls, the oldest first, each with the peers that it waits for.
	Calls(yield func(Wait, []int) bool)
	// Unmatched yields the tagged messages that wait for a receive, the oldest first.
	Unmatched(yield func(Wait) bool)
}

// A Wait describes something that is pending.
type Wait struct {
	Peer int // or AnySource
	Sig  call.Signature
	// Tagged marks a Send or a Recv, which has a Tag. A collective has a Seq.
	Tagged bool
	Tag    int
	Seq    uint32
	// Ticks is how long it has been pending.
	Ticks int
}

// A Supervisor keeps a channel's collectives in step with those of its peers. It is
// called under the Engine's lock.
type Supervisor interface {
	// Begin numbers the next collective, completes its signature and plans it. It does not keep c.
	Begin(c *Call) (seq uint32, s *Schedule)
	// End notes that a collective is over.
	End(seq uint32, channelFailed bool)
	// Early shows a peer's collective, of which a frame has come before its turn.
	Early(peer int, seq uint32, sig call.Signature)
	// Mismatch reports a peer's frame that does not fit what waited for it. The
	// Supervisor fails the channel, now or when it knows more.
	Mismatch(mine Wait, theirs call.Signature)
	// Failed says that the Engine has failed the channel, for a reason that its peers
	// have to be told.
	Failed(Failure)
	// Name gives the name for an error, such as "rank 3", of the peer at an index.
	Name(index int) string
}

// A Failure is why an Engine has failed a channel.
type Failure struct {
	Cause error
	// Peer is the Engine's own number, or that of a peer which left during a collective.
	Peer int
	// Text continues the peer's name: "cancelled its AllReduce: context canceled".
	Text string
}
