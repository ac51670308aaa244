package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/mem"
)

// On a real GPU these run as processes: ranks of one process can wait for each other's streams.

func TestStreamsOfProcesses(t *testing.T) {
	linuxOnly(t)
	for _, transport := range transports {
		for _, program := range []string{"streams", "stream failures"} {
			t.Run(program+"-"+transport, func(t *testing.T) {
				t.Parallel()
				require.Empty(t, launch(t, program, 2, onGPU, "GOCCL_TRANSPORT="+transport))
			})
		}
	}
}

func TestStreamsInOneProcess(t *testing.T) {
	hostOnly(t)
	for _, s := range []setup{
		{ranks: 1, memory: onGPU},
		{ranks: 3, memory: onGPU, unnamed: true, config: comm.Config{Reproducible: true}},
	} {
		t.Run(s.String(), func(t *testing.T) {
			j := s.join(t)
			j.all(t, onStreams)
			j.requireIdle(t)
		})
	}
}

// Another thread's cudaFree begins between the driver calls of a launch.
func TestAStreamGoesOnWhileItsCallIsBeingQueued(t *testing.T) {
	hostOnly(t)
	r := setup{ranks: 1, memory: onGPU}.join(t).members[0]
	gpu, b := r.fake(), r.alloc(8)
	stream := gpu.NewStream()
	sum := func() error { return comm.AllReduce(t.Context(), r.OnStream(stream.Handle()), b, b, comm.Sum) }
	require.NoError(t, sum()) // which gets the memory
	stream.Run()

	var queueing errgroup.Group
	var returned, passed atomic.Bool
	waits := func() bool { return gpu.Counters().Blocked == 1 || returned.Load() }
	release := gpu.Block()
	queueing.Go(func() error {
		defer returned.Store(true)
		return sum()
	})
	require.Eventually(t, waits, patience, time.Millisecond)
	release()
	release = gpu.Block()
	defer release()
	require.Eventually(t, waits, patience, time.Millisecond)
	queueing.Go(func() error {
		defer passed.Store(true)
		stream.Run()
		return nil
	})
	require.Eventually(t, passed.Load, patience, time.Millisecond)
	release()
	require.NoError(t, queueing.Wait())
	stream.Run()
}

// A streamer is a rank with two streams, and a view on the first.
type streamer struct {
	*rank
	stream, other *stream
	view          *comm.Comm
}

type scenario struct {
	name string
	run  func(streamer, context.Context) error
}

func (sc scenario) play(ctx context.Context, r *rank) error {
	s := streamer{rank: r, stream: r.newStream(), other: r.newStream()}
	s.view = r.OnStream(s.stream.Handle())
	// A stream that hangs cannot be cancelled.
	defer time.AfterFunc(patience, func() { panic(fmt.Sprintf("rank %d hangs in %q", r.Rank(), sc.name)) }).Stop()
	if err := sc.run(s, ctx); err != nil {
		return fmt.Errorf("%s: %w", sc.name, err)
	}
	s.stream.destroy()
	s.other.destroy()
	return nil
}

func onStreams(ctx context.Context, r *rank) error {
	for _, sc := range []scenario{
		{"the first call, in cudaFree", streamer.freeWhileWaiting},
		{"in order", streamer.inOrder},
		{"a long row", streamer.longRow},
		{"after a stream that is captured or gone", streamer.afterOtherStreams},
		{"many Comms", streamer.manyComms},
		{"groups", streamer.groups},
		{"replays", streamer.replays},
		{"beside a blocking call", streamer.besideBlockingCall},
		{"every collective", streamer.everyCollective},
		{"refusals", streamer.refusals},
	} {
		if err := sc.play(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (s streamer) ints(value int32, count int) mem.Buffer {
	b := must(s.gpu.Alloc(mem.I32, count))
	s.copy(b, mem.Of(slices.Repeat([]int32{value}, count)))
	return b
}

func (s streamer) holds(b mem.Buffer, value int32) error {
	want := mem.Of(slices.Repeat([]int32{value}, b.Len()))
	return differ(s.load(b), (&rank{}).load(want))
}

// settle waits for the stream, and returns the errors so far.
func (s streamer) settle(errs ...error) error {
	s.stream.synchronize()
	return errors.Join(append(errs, s.Err())...)
}

func (s streamer) size() int32 { return int32(s.Size()) }
func (s streamer) left() int   { return (s.Rank() + s.Size() - 1) % s.Size() }
func (s streamer) right() int  { return (s.Rank() + 1) % s.Size() }

// large needs several slots of staging memory.
const large = 5 << 20 / 4

func (s streamer) freeWhileWaiting(ctx context.Context) error {
	data, spare := s.ints(1, large), s.ints(0, large)
	time.Sleep(time.Duration(s.Rank()) * 50 * time.Millisecond)
	err := comm.AllReduce(ctx, s.view, data, data, comm.Sum)
	s.stream.free(spare)
	err = errors.Join(s.settle(err), s.holds(data, s.size()))
	// A blocking call waits for the path between the GPUs, so that later scenarios take that.
	return errors.Join(err, comm.AllReduce(ctx, s.Comm, data, data, comm.Sum))
}

// inOrder has each call read what the stream has just written, and the last one what a call
// on another stream has. No rank's host may wait for another's.
func (s streamer) inOrder(ctx context.Context) error {
	a, b := s.ints(1, 1000), s.ints(0, 1000)
	var errs []error
	if s.Rank() > 0 {
		errs = append(errs, second(comm.Recv(ctx, s.view, []byte{}, s.left(), 0)))
	}
	want := int32(1)
	for range 6 {
		s.stream.copy(b, a)
		errs, want = append(errs, comm.AllReduce(ctx, s.view, a, b, comm.Sum)), want*s.size()
	}
	last := comm.StartAllReduce(ctx, s.OnStream(s.other.Handle()), b, a, comm.Sum)
	if s.right() > 0 {
		errs = append(errs, comm.Send(ctx, s.view, []byte{}, s.right(), 0))
	}
	errs = append(errs, comm.Barrier(ctx, s.Comm), last.Wait())
	s.other.synchronize()
	return errors.Join(s.settle(errs...), s.holds(b, want*s.size()))
}

// longRow queues many calls, now and then on another stream. Their sizes grow, and with them the
// scratch memory. Each reads what an earlier one wrote.
func (s streamer) longRow(ctx context.Context) error {
	const callsOfASize = 30
	views := []*comm.Comm{s.view, s.view, s.OnStream(s.other.Handle())}
	var errs []error
	var buffers []mem.Buffer
	for _, count := range []int{10, 10_000, large / 4} {
		buffers = append(buffers, s.ints(1, count))
	}
	for _, b := range buffers {
		for i := range callsOfASize {
			errs = append(errs, comm.AllReduce(ctx, views[i%len(views)], b, b, comm.Sum))
		}
	}
	s.other.synchronize()
	errs = []error{s.settle(errs...)}
	want := int32(1)
	for range callsOfASize {
		want *= s.size() // which overflows as the sums do
	}
	for _, b := range buffers {
		errs = append(errs, s.holds(b, want))
	}
	return errors.Join(errs...)
}

// afterOtherStreams has calls follow one whose stream is being captured, and one whose stream is destroyed.
func (s streamer) afterOtherStreams(ctx context.Context) error {
	b, brief := s.ints(1, 1000), s.newStream()
	sum := func(on *stream) error { return comm.AllReduce(ctx, s.OnStream(on.Handle()), b, b, comm.Sum) }
	time.Sleep(time.Duration(s.Rank()) * 20 * time.Millisecond)
	err := sum(s.stream)
	s.stream.BeginCapture()
	err = errors.Join(err, sum(brief))
	g := s.stream.EndCapture()
	defer g.Destroy()
	brief.destroy()
	return errors.Join(s.settle(err, sum(s.stream)), s.holds(b, s.size()*s.size()*s.size()))
}

// manyComms has calls queued on more Comms than a GPU has prepared graphs for. On each, a call
// on an idle stream must wait for one on a busy stream. Rank 0 queues them all before the others begin.
func (s streamer) manyComms(ctx context.Context) (err error) {
	comms := make([]*comm.Comm, 70)
	for i := range comms {
		if comms[i], err = s.Split(ctx, 0, 0); err != nil {
			return err
		}
		defer comms[i].Close()
	}
	sums, results := s.ints(1, len(comms)), s.ints(0, len(comms))
	if s.Rank() > 0 {
		err = comm.Barrier(ctx, s.Comm)
	}
	for i, c := range comms {
		err = errors.Join(err, comm.AllReduce(ctx, c.OnStream(s.stream.Handle()), sums.Slice(i, i+1), sums.Slice(i, i+1), comm.Sum))
	}
	for i, c := range slices.Backward(comms) {
		err = errors.Join(err, comm.AllReduce(ctx, c.OnStream(s.other.Handle()), results.Slice(i, i+1), sums.Slice(i, i+1), comm.Sum))
	}
	if s.Rank() == 0 {
		err = errors.Join(err, comm.Barrier(ctx, s.Comm))
	}
	s.other.synchronize()
	return errors.Join(s.settle(err), s.holds(results, s.size()*s.size()))
}

func (s streamer) shift(ctx context.Context, g *comm.Comm, in, out mem.Buffer) error {
	return errors.Join(comm.Send(ctx, g, out, s.right(), 0), second(comm.Recv(ctx, g, in, s.left(), 0)))
}

func (s streamer) groups(ctx context.Context) error {
	in, out, sums := s.ints(-1, large), s.ints(int32(s.Rank()), large), s.ints(2, 6*1000)
	err := s.view.Group(ctx, func(g *comm.Comm) error {
		err := s.shift(ctx, g, in, out)
		for part := range 6 { // more than run at once
			b := sums.Slice(part*1000, part*1000+1000)
			err = errors.Join(err, comm.AllReduce(ctx, g, b, b, comm.Sum))
		}
		return errors.Join(err, s.shift(ctx, g, in.Slice(0, 0), out.Slice(0, 0)))
	})
	short := comm.StartSendRecv(ctx, s.view, sums, s.left(), comm.AnyTag, out.Slice(0, 0), s.right(), 7)
	if err := errors.Join(s.settle(err, short.Wait()), s.holds(in, int32(s.left())), s.holds(sums, 2*s.size())); err != nil {
		return err
	}
	if got, want := short.Status(), (comm.Status{Source: s.left(), Tag: 7}); got != want {
		return fmt.Errorf("the status is %+v, not %+v", got, want)
	}
	return nil
}

func (s streamer) capture(calls func() error) (graph, error) {
	s.stream.BeginCapture()
	err := calls()
	return s.stream.EndCapture(), err
}

// replays mixes two graphs with plain calls, all queued before any is waited for.
func (s streamer) replays(ctx context.Context) error {
	const rounds = 12
	product, news, in, out := s.ints(1, 1000), s.ints(0, 1), s.ints(-1, 10), s.ints(int32(s.Rank()), 10)
	plainIn, plainOut, heard := s.ints(-1, 10), s.ints(-5, 10), s.ints(-1, rounds)
	counting := make([]int32, rounds)
	for i := range counting {
		counting[i] = int32(i + 100*s.Rank())
	}
	numbers := s.ints(0, rounds)
	s.copy(numbers, mem.Of(counting))

	step, errStep := s.capture(func() error {
		err := comm.AllReduce(ctx, s.view, product, product, comm.Sum)
		err = errors.Join(err, s.view.Group(ctx, func(g *comm.Comm) error { return s.shift(ctx, g, in, out) }))
		s.stream.copy(out, in)
		return err
	})
	defer step.Destroy()
	spread, errSpread := s.capture(func() error { return comm.Broadcast(ctx, s.view, news, 0) })
	defer spread.Destroy()
	errs, want := []error{errStep, errSpread}, int32(1)
	for range rounds {
		s.stream.launch(step)
		errs = append(errs, s.view.Group(ctx, func(g *comm.Comm) error { return s.shift(ctx, g, plainIn, plainOut) }))
		errs, want = append(errs, comm.AllReduce(ctx, s.view, product, product, comm.Sum)), want*s.size()*s.size()
	}
	errs = append(errs, comm.Barrier(ctx, s.Comm))
	time.Sleep(time.Duration(s.Rank()) * 50 * time.Millisecond) // the root gets ahead
	for i := range rounds {
		s.stream.copy(news, numbers.Slice(i, i+1))
		s.stream.launch(spread)
		s.stream.copy(heard.Slice(i, i+1), news)
	}
	errs = []error{s.settle(errs...), s.holds(product, want), s.holds(plainIn, -5), s.holds(out, int32((s.Rank()+rounds*(s.Size()-1))%s.Size()))}
	for i := range rounds {
		errs = append(errs, s.holds(heard.Slice(i, i+1), int32(i)))
	}
	return errors.Join(errs...)
}

// besideBlockingCall needs the GPU while a graph lives but no stream is at a call, and then
// while the program is in cudaFree.
func (s streamer) besideBlockingCall(ctx context.Context) error {
	a, b, spare := s.ints(1, large), s.ints(1, 1000), s.ints(0, large)
	g, err := s.capture(func() error { return comm.AllReduce(ctx, s.view, b, b, comm.Sum) })
	defer g.Destroy()
	err = errors.Join(err, comm.AllReduce(ctx, s.Comm, a, a, comm.Sum))
	time.Sleep(time.Duration(s.Rank()) * 20 * time.Millisecond)
	started := comm.StartAllReduce(ctx, s.Comm, a, a, comm.Sum)
	s.stream.launch(g)
	s.stream.free(spare)
	return errors.Join(s.settle(err, started.Wait()), s.holds(a, s.size()*s.size()), s.holds(b, s.size()))
}

func (s streamer) everyCollective(ctx context.Context) error {
	queued := func(call func(*comm.Comm) error) error { return s.settle(call(s.view)) }
	captured := func(call func(*comm.Comm) error) error {
		g, err := s.capture(func() error { return call(s.view) })
		defer g.Destroy()
		s.stream.launch(g)
		return s.settle(err)
	}
	defer func() { s.way = nil }()
	if s.way = queued; s.Rank() == 2 {
		s.way = nil // a blocking call meets a queued one
	}
	if err := everyCollective(ctx, s.rank); err != nil {
		return err
	}
	s.way = captured
	return everyCollective(ctx, s.rank)
}

func expect(err, kind error) error {
	if errors.Is(err, kind) {
		return nil
	}
	return fmt.Errorf("the error is %q, not %w", fmt.Sprint(err), kind)
}

// refusals are of point-to-point calls, and leave the Comm working.
func (s streamer) refusals(ctx context.Context) error {
	b, mine := s.ints(1, 10), errors.New("the program's own")
	send := func(g *comm.Comm) error { return comm.Send(ctx, g, b, 0, 0) }
	var kept *comm.Comm
	return s.settle(
		expect(s.Group(ctx, send), comm.ErrInvalid),
		expect(s.view.Group(ctx, nil), comm.ErrInvalid),
		expect(s.view.Group(ctx, func(g *comm.Comm) error { return g.Group(ctx, send) }), comm.ErrInvalid),
		expect(s.view.Group(ctx, func(g *comm.Comm) error { return comm.Send(ctx, g, []byte{1}, 0, 0) }), comm.ErrInvalid),
		expect(s.view.Group(ctx, func(g *comm.Comm) error { return comm.SendValue(ctx, g, 1, 0, 0) }), comm.ErrInvalid),
		expect(s.view.StartGroup(ctx, func(g *comm.Comm) error { return errors.Join(send(g), mine) }).Wait(), mine),
		s.view.Group(ctx, func(g *comm.Comm) error { kept = g; return nil }),
		expect(send(kept), comm.ErrInvalid),
		expect(second(comm.SendRecv(ctx, s.view, mem.Of([]int32{0}), 0, 0, b, 0, 0)), comm.ErrInvalid),
		comm.AllReduce(ctx, s.view, b, b, comm.Sum),
	)
}

// What a first call gets from the driver must not wait for another rank's stream, which waits for that call.
func TestAFirstCallBesideAWaitingStreamOfItsProcess(t *testing.T) {
	for _, transport := range transports {
		for _, count := range []int{1, large} {
			t.Run(fmt.Sprintf("%s/%d", transport, count), func(t *testing.T) {
				j := setup{ranks: 3, memory: onGPU, config: comm.Config{Transport: transport}}.join(t)
				defer time.AfterFunc(patience, func() { panic("a first call hangs") }).Stop()
				var ranks []streamer
				var data []mem.Buffer
				for _, r := range j.members {
					s := streamer{rank: r, stream: r.newStream()}
					t.Cleanup(s.stream.destroy)
					ranks, data = append(ranks, s), append(data, s.ints(1, count))
				}
				for i, s := range ranks {
					require.NoError(t, comm.AllReduce(t.Context(), s.OnStream(s.stream.Handle()), data[i], data[i], comm.Sum))
				}
				for _, s := range ranks {
					require.NoError(t, s.settle())
				}
				for i, s := range ranks {
					require.NoError(t, s.holds(data[i], s.size()))
				}
			})
		}
	}
}
