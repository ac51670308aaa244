package arena

import "github.com/goccl/goccl/internal/call"

// A pattern is what the members write and read in a round. Reductions go in the order of
// the members and are rounded once, as in the direct algorithm, and so give its bits.
type pattern uint8

const (
	// Each member writes a piece of its input, and all read every piece: to keep it
	// (AllGather), or to reduce it for themselves (a small AllReduce).
	gather pattern = iota
	gatherAndFold
	// Each member writes a piece for each other one, which keeps it (AllToAll) or reduces
	// it (ReduceScatter).
	scatter
	scatterAndFold
	// As scatterAndFold, but each member also writes what it reduced in the round
	// before, and all read that (a large AllReduce).
	foldAndShare
	// The root writes a piece, and all read it.
	broadcast
)

const (
	// foldAloneLimit bounds what a member reads of the others, to save an AllReduce's second round.
	// Where cores are short, a round costs each member a turn.
	foldAloneLimit, crowdedFoldAloneLimit = 8 << 10, 64 << 10
	// broadcastPiece is short, since the readers are idle while the first is written.
	broadcastPiece = 64 << 10
)

// A plan says how a call is cut. All members work it out alike.
type plan struct {
	pattern pattern
	share   int // the bytes that the stripes divide: a member's share, or all there is
	stripes int
	length  int // of a stripe
	piece   int // the most that a member writes for one reader in a round
	advance int // how far a round gets within its stripe
	small   bool
}

func alignUp(n int) int { return (n + lineSize - 1) &^ (lineSize - 1) }

func divideUp(n, by int) int { return (n + by - 1) / by }

func (p *plan) set(c *Call, shape Shape) {
	members := shape.Members
	p.share = int(c.Sig.Count) * c.Sig.Type.Size()
	p.stripes, p.length = 1, p.share
	if shape.Stripes > 1 && c.Bytes >= 2*leastStripe {
		p.stripes = min(shape.Stripes, c.Bytes/leastStripe)
		p.length = alignUp(divideUp(p.share, p.stripes))
	}
	pieces, most := 1, bufferSize // in a buffer, and the bytes of each
	switch c.Sig.Kind {
	case call.AllGather:
		p.pattern = gather
	case call.Broadcast:
		p.pattern, most = broadcast, broadcastPiece
	case call.AllToAll:
		p.pattern, pieces = scatter, members
	case call.ReduceScatter:
		p.pattern, pieces = scatterAndFold, members
	default:
		p.pattern = gatherAndFold
		limit := foldAloneLimit
		if c.Crowded {
			limit = crowdedFoldAloneLimit
		}
		// Two members read as much of each other either way.
		if members > 2 && p.share*(members-1) > limit {
			p.pattern, pieces = foldAndShare, members
		}
	}
	p.piece = p.length
	if p.pattern == foldAndShare {
		p.piece = alignUp(divideUp(p.length, members))
	}
	if p.piece*pieces > most {
		p.piece = most / pieces &^ (lineSize - 1)
	}
	p.advance, p.small = p.piece, p.piece*pieces <= len(buffer{}.small)
	if p.pattern == foldAndShare {
		p.advance *= members
	}
}

// Traffic returns the bytes that the call sends to another member, and receives from it.
func (a *Arena) Traffic(member int) (sent, received int) {
	p := &a.plan
	switch root := int(a.call.Sig.Root); {
	case p.pattern == foldAndShare:
		return 2 * p.share / a.Members, 2 * p.share / a.Members
	case p.pattern != broadcast:
		return p.share, p.share
	case root == a.self:
		return p.share, 0
	case root == member:
		return 0, p.share
	}
	return 0, 0
}
