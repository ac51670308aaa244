package shm

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/testkit/linktest"
)

// withIdleWorkers returns a Pair whose workers never see a copy, so that a test can play them.
func withIdleWorkers(t *testing.T) (p *linktest.Pair, a, b *peerLink) {
	s := among(2)
	s.Config.Workers = 2
	p = linktest.Connect(t, s)
	a, b = p.A.Link.(*peerLink), p.B.Link.(*peerLink)
	a.writes, b.reads = &copyQueue{crew: a.cfg.Crew}, &copyQueue{crew: b.cfg.Crew}
	return p, a, b
}

// takeAll takes the copies that nobody has, as workers would.
func (q *copyQueue) takeAll() (taken []*chunkCopy) {
	for ; q.taken.Load() != q.queued.Load(); q.taken.Add(1) {
		taken = append(taken, &q.copies[q.taken.Load()%maxCopies].chunkCopy)
	}
	return taken
}

// later runs f when the test has had time to get ahead of it.
func later(t *testing.T, f func()) {
	var worker sync.WaitGroup
	t.Cleanup(worker.Wait)
	worker.Go(func() {
		time.Sleep(20 * time.Millisecond)
		f()
	})
}

var eightChunks = linktest.Shape{Size: leastNotLent}

func TestALinkCopiesByItselfIfNoWorkerDoes(t *testing.T) {
	p, _, _ := withIdleWorkers(t)
	p.Finish(linktest.Put(p.A, p.B, linktest.Shape{Size: 3 << 20}))
}

func TestAChunkIsDeliveredBeforeThePeersAnswerToIt(t *testing.T) {
	p, a, _ := withIdleWorkers(t)
	tr := linktest.Put(p.A, p.B, eightChunks)
	p.A.Poll(false)
	slow := a.writes.takeAll()
	require.NotEmpty(t, slow)
	for _, c := range slow {
		c.from.Gather(c.body, reduce.Copy)
		c.copied.Store(true)
		c.stamp.Store(c.cell + 1)
	}
	for tr.Received() < eightChunks.Size {
		p.B.Poll(true)
	}
	p.B.Send(linktest.Frame{})
	later(t, func() {
		for _, c := range slow {
			c.done.Store(true)
		}
	})
	p.A.Poll(false)
	require.Len(t, p.A.Frames, 1)
	require.True(t, tr.Delivered())
}

// frameBehindChunks returns a Pair whose second end has yet to read a transfer, and then a frame.
func frameBehindChunks(t *testing.T) (*linktest.Pair, *peerLink, *linktest.Transfer) {
	p, _, b := withIdleWorkers(t)
	tr := linktest.Put(p.A, p.B, eightChunks)
	for !tr.Delivered() {
		p.A.Poll(false)
	}
	p.A.Send(linktest.Frame{})
	return p, b, tr
}

func TestAFrameDoesNotOvertakeAChunkThatAWorkerReads(t *testing.T) {
	p, b, tr := frameBehindChunks(t)
	p.A.Close()
	p.B.Poll(true)
	slow := b.reads.takeAll()
	require.NotEmpty(t, slow)
	for range 2 * neglect {
		p.B.Poll(true)
	}
	require.Empty(t, p.B.Frames)
	require.NoError(t, p.B.Err, "nor does the peer's end")
	for _, c := range slow {
		c.run()
	}
	p.Until("the peer's end", func() bool { return p.B.Err != nil })
	require.Len(t, p.B.Frames, 1)
	require.True(t, tr.Complete())
	tr.Check()
}

func TestDrainTakesAFrameFromBehindChunksThatWorkersRead(t *testing.T) {
	p, b, tr := frameBehindChunks(t)
	p.B.Poll(true)
	slow := b.reads.takeAll()
	require.NotEmpty(t, slow)
	later(t, func() {
		for _, c := range slow {
			c.run()
		}
	})
	p.B.Drain()
	require.NoError(t, p.B.Err)
	require.Len(t, p.B.Frames, 1)
	require.True(t, tr.Complete())
	tr.Check()
}

func TestRevokeAndCloseWaitForWorkers(t *testing.T) {
	for name, end := range map[string]func(link.Link){"Revoke": link.Link.Revoke, "Close": link.Link.Close} {
		t.Run(name, func(t *testing.T) {
			p, a, _ := withIdleWorkers(t)
			linktest.Put(p.A, p.B, eightChunks)
			p.A.Poll(false)
			slow := a.writes.takeAll()
			later(t, func() {
				for _, c := range slow {
					c.run()
				}
			})
			end(a)
			if name == "Close" {
				p.A.Link = nil
			}
			require.True(t, slow[len(slow)-1].done.Load())
		})
	}
}
