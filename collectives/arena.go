// Collectives within one host go through an arena: memory that all the ranks share, in which
// each writes its part once for all that need it. Package p2p runs them there in place of
// their steps, which remain for when there is no arena or a rank's buffers are on a GPU. An
// arena reduces in rank order, so those steps must too.
//
// Cost: one exchange for every 192 KiB, and one more for a large AllReduce. Each byte is
// copied in once, and read once by each rank that needs it.

package collectives

import (
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

const (
	// leastSharedBroadcast keeps a small Broadcast in messages, with which its root need not wait.
	leastSharedBroadcast = 32 << 10
	// Two ranks gain nothing from an arena but the use of their spare cores.
	leastSharedByTwo = 256 << 10
	// Between these sizes a few ranks exchange their shares sooner in messages, which they read as
	// they come. In an arena nobody reads before all have written.
	leastInMessages, mostInMessages = 16 << 10, 64 << 10
	// In an arena every rank waits for all the others. Beyond fewRanks, that pays only if at
	// most two take turns on a core.
	fewRanks = 8
)

// shares reports whether a collective over nbytes in all goes through an arena.
func (m *model) shares(kind call.Kind, nbytes int) bool {
	forced := methodOf(kind, m.Force)
	switch {
	case m.hosts > 1 || m.Sockets || m.GPUs || forced != nil && (forced.limit == 0 || nbytes <= forced.limit):
		return false
	case m.ranks < 2 || m.ranks > engine.MaxArenaPeers || m.ranks > fewRanks && m.perCore > 2:
		return false
	case m.ranks == 2 && (m.stripes() == 1 || nbytes < leastSharedByTwo):
		return false
	case m.ranks <= 4 && m.perCore == 1 && kind != call.AllReduce && kind != call.Broadcast && leastInMessages < nbytes && nbytes <= mostInMessages:
		return false
	case kind == call.Broadcast && m.perCore > 1:
		return nbytes > 2*leastSharedBroadcast // its wait would also be for the others' turns
	case kind == call.Broadcast:
		return nbytes > leastSharedBroadcast
	}
	return kind == call.AllReduce || kind == call.AllGather || kind == call.ReduceScatter || kind == call.AllToAll
}

// stripes returns how many cores of each rank can work on a large call in an arena.
func (m *model) stripes() int { return min(max(int(m.Cores), 1), engine.MaxStripes) }
