package stage_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
)

type countingContext struct {
	device.Context
	checks, owns int
}

func (c *countingContext) Owns(addr uintptr, nbytes int) bool {
	c.owns++
	return c.Context.Owns(addr, nbytes)
}

func (c *countingContext) Check(addr uintptr, nbytes int) error {
	c.checks++
	return c.Context.Check(addr, nbytes)
}

func newCounted(t *testing.T) (*fakegpu.GPU, *stage.Stager, *countingContext) {
	gpu := fakegpu.New()
	t.Cleanup(func() { _ = gpu.Close() })
	s, err := stage.New(gpu, stage.Options{NUMA: -1})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	counted := &countingContext{Context: s.Context}
	s.Context = counted
	return gpu, s, counted
}

func TestAListIsCheckedOnceForEachAllocation(t *testing.T) {
	const size, pages = 1000, 100
	gpu, s, counted := newCounted(t)

	var layers [3]mem.Buffer
	var err error
	for i := range layers {
		layers[i], err = gpu.Alloc(mem.U8, size)
		require.NoError(t, err)
	}
	var runs []span.Span
	for page := range pages {
		for _, i := range []int{1, 2, 0} {
			runs = append(runs, span.Opaque(layers[i]).View().Sub(page*size/pages, size/pages))
		}
	}
	check := func() error { return s.CheckBuffer(&span.View{Span: span.Join(runs, nil)}) }
	require.NoError(t, check())
	assert.Equal(t, len(layers), counted.checks)

	counted.checks = 0
	whole := span.Join([]span.Span{span.Opaque(layers[1]).View().Span, span.Opaque(layers[0]).View().Span}, nil)
	require.NoError(t, s.CheckBuffer(&span.View{Span: whole}))
	assert.Zero(t, counted.checks, "the GPU knows its own buffers")

	counted.owns = 0
	require.NoError(t, s.CheckBuffer(&span.View{Span: whole}))
	assert.Zero(t, counted.owns, "and is not asked again while it frees none")

	runs[len(runs)-1].Len++
	require.ErrorContains(t, check(), "past the end")
	runs[len(runs)-1].Len--
	require.NoError(t, gpu.Free(layers[2]))
	require.ErrorContains(t, check(), "freed")

	require.NoError(t, s.CheckBuffer(&span.View{Span: whole}))
	require.NoError(t, gpu.Free(layers[0]))
	require.NoError(t, s.CheckBuffer(&span.View{Span: whole.Sub(0, size)}), "the part that is left")
	require.ErrorContains(t, s.CheckBuffer(&span.View{Span: whole}), "freed")
}

type recordingQueue struct {
	device.Queue
	moves []device.Move
}

func (q *recordingQueue) Moves(like device.Move, runs []device.Run) device.Ticket {
	q.moves = append(q.moves, slices.Repeat([]device.Move{like}, len(runs))...)
	return 0
}

type recordingGPU struct {
	device.GPU
	queue recordingQueue
}

type recordingContext struct {
	device.Context
	queue *recordingQueue
}

func (g *recordingGPU) Attach() (device.Context, error) {
	ctx, err := g.GPU.Attach()
	return recordingContext{ctx, &g.queue}, err
}

func (c recordingContext) NewQueue(device.QueueOptions) (device.Queue, error) { return c.queue, nil }

func TestALongListIsOneLaunchUnlessACopyEngineCouldTakeItsParts(t *testing.T) {
	fake := fakegpu.New()
	defer fake.Close()
	gpu := &recordingGPU{GPU: fake}
	s, err := stage.New(gpu, stage.Options{NUMA: -1})
	require.NoError(t, err)
	defer s.Close()
	for _, c := range []struct{ parts, size, copied, unpacked int }{
		{128, 4 << 10, 512 << 10, 512 << 10}, {16, 32 << 10, 512 << 10, 512 << 10}, {16, 1 << 10, 0, 0}, {4, 1 << 20, 0, 4 << 20},
	} {
		var parts []span.Span
		for i := range c.parts {
			parts = append(parts, span.Span{Addr: uintptr(1<<30 + 2*i*c.size), Len: c.size})
		}
		list, slot := span.Join(parts, nil), span.Span{Addr: 1 << 40, Len: c.parts * c.size}
		gpu.queue.moves = nil
		s.Copy(slot, list)
		s.Unpack(&stage.Target{Buf: list}, 0, slot)
		require.Len(t, gpu.queue.moves, 2*c.parts)
		for i := range c.parts {
			require.Equal(t, c.copied, gpu.queue.moves[i].Whole, "%+v", c)
			require.Equal(t, c.unpacked, gpu.queue.moves[c.parts+i].Whole, "%+v", c)
		}
	}
}

func TestTheDriverIsNotAskedAgainAboutACheckedBuffer(t *testing.T) {
	gpu, s, counted := newCounted(t)
	b, err := gpu.Alloc(mem.U8, 8)
	require.NoError(t, err)

	for _, checked := range []bool{false, true} {
		made := span.Opaque(b).View()
		made.Checked = checked
		hidden := span.Hide(made)
		var v span.View
		hidden.Read(&v) // as a call does
		require.NoError(t, s.CheckBuffer(&v))
		assert.Equal(t, 1, counted.checks)
	}
}
