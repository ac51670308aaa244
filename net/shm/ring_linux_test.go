package shm

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/testkit/linktest"
)

func TestRingsKeepToTheBudget(t *testing.T) {
	for ranks := 2; ranks <= 2561; ranks++ {
		l := layoutFor(ranks)
		pairs := ranks * (ranks - 1) / 2
		require.LessOrEqual(t, pairs*l.size(), ranks*10<<20, "%d ranks", ranks)
		found, _ := layoutWithSize(int64(l.size()))
		require.Equal(t, l, found)
	}
	assert.Equal(t, layout{data: 1 << 20, cells: 256}, layoutFor(10), "few ranks get the largest rings")
	_, ok := layoutWithSize(12345)
	assert.False(t, ok)
}

func TestTheDiallerChoosesTheLayout(t *testing.T) {
	s := among(48)
	s.Adjust = func(side int, cfg *link.Config, _ *link.Peer) {
		if side == 1 {
			cfg.HostRanks = nil
		}
	}
	p := linktest.Connect(t, s)
	assert.Len(t, p.B.Link.(*peerLink).mapping, layoutFor(48).size())
	p.Finish(linktest.Put(p.B, p.A, linktest.Shape{Size: 2 << 20}))
}

// Random bodies pass through small rings, while the 32-bit counters wrap around.
func TestRingsKeepOrderAndContents(t *testing.T) {
	for _, data := range []int{leastData, 16 << 10} {
		l, random := layoutOf(data), rand.New(rand.NewPCG(1, uint64(data)))
		shared := l.ring(make([]byte, l.size()), 1)
		const cell, position = math.MaxUint32 - 255, math.MaxUint32 - 4095
		shared.cellsRead.Store(cell)
		shared.dataRead.Store(position)
		w := writer{ring: shared, written: cell, cellsSeen: cell, position: position, dataSeen: position}
		r := reader{ring: shared, read: cell, position: position}
		noise := linktest.Pattern(0, 2*data)

		var unread [][]byte
		for range 5000 {
			length := []int{random.IntN(2 * inlineSize), random.IntN(w.maxBody()), w.maxBody()}[random.IntN(3)]
			c, room := w.reserve(length)
			require.True(t, c != nil || len(unread) > 0, "%d bytes do not fit in an empty ring", length)
			if c != nil {
				unread = append(unread, noise[random.IntN(data):][:length])
				fill(room, unread[len(unread)-1])
				w.claim(c, kindFrame, length)
				w.stamp(c)
			}
			for len(unread) > 0 && random.IntN(5) < 2 {
				require.True(t, r.ready())
				_, k, body := r.peek()
				require.True(t, k == kindFrame && bytes.Equal(unread[0], body))
				r.skip(body)
				unread = unread[1:]
			}
			require.Equal(t, len(unread) > 0, r.ready())
		}
	}
}

// discard is a Sink that counts frames and allocates nothing.
type discard struct {
	link.Sink
	frames int
}

func (d *discard) Frame(*link.Header, []byte) error {
	d.frames++
	return nil
}

func TestASenderThatNeverPollsCatchesUpWithItsBacklog(t *testing.T) {
	const frames = mostCells + 10
	p := linktest.Connect(t, among(2))
	for range frames {
		p.A.Send(linktest.Frame{})
	}
	require.True(t, p.A.Link.Busy())
	p.B.Poll(true)
	p.A.Send(linktest.Frame{})
	require.False(t, p.A.Link.Busy())
	p.B.Poll(true)
	require.Len(t, p.B.Frames, frames+1)
}

func TestFramesLongerThanTheRingDoNotAllocate(t *testing.T) {
	p := linktest.Connect(t, among(2561))
	var h link.Header
	var sink discard
	payload := make([]byte, link.MaxPayload)
	allocations := testing.AllocsPerRun(10, func() {
		p.A.Link.Send(&h, payload)
		for want := sink.frames + 1; sink.frames < want; {
			_, errA := p.A.Link.Poll(&sink, true)
			_, errB := p.B.Link.Poll(&sink, true)
			if errA != nil || errB != nil {
				t.Fatal(errA, errB)
			}
		}
	})
	assert.Zero(t, allocations)
}

func TestPartsBeyondAFrameBreakTheLink(t *testing.T) {
	p := linktest.Connect(t, among(256))
	p.A.Link.(*peerLink).post(message{kind: kindFrame, body: make([]byte, link.MaxPayload+1)})
	p.Until("the Link to break", func() bool { return p.B.Err != nil })
	assert.ErrorIs(t, p.B.Err, errBadCell)
}
