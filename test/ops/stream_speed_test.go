package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/goccl/goccl/comm"
)

// BenchmarkStream times AllReduces on the streams of two ranks in one process, which do not take
// turns on the GPU. It reports the host's median time to queue one, and the time that one takes.
func BenchmarkStream(b *testing.B) {
	const inARow = 32
	for _, transport := range transports {
		for _, nbytes := range []int{1 << 10, 1 << 20, 16 << 20, 256 << 20} {
			b.Run(fmt.Sprintf("%s/%d", transport, nbytes), func(b *testing.B) {
				j := setup{ranks: 2, memory: onGPU, config: comm.Config{Transport: transport}}.join(b)
				calls := min(inARow, (1<<30)/nbytes)
				var rounds [2]func() ([]time.Duration, error)
				j.all(b, func(ctx context.Context, r *rank) (err error) {
					rounds[r.Rank()], err = prepareRound(ctx, b, r, nbytes, calls)
					return err
				})
				var queueing []time.Duration
				for b.Loop() {
					j.all(b, func(_ context.Context, r *rank) error {
						times, err := rounds[r.Rank()]()
						if r.Rank() == 0 {
							queueing = append(queueing, times...)
						}
						return err
					})
				}
				slices.Sort(queueing)
				b.ReportMetric(float64(queueing[len(queueing)/2])/1e3, "µs-to-queue")
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*calls), "ns/op")
			})
		}
	}
}

// prepareRound returns a function that queues so many calls, and waits for them. It first gets
// all that takes the driver long, since one rank's driver call can wait for the other's stream.
func prepareRound(ctx context.Context, b *testing.B, r *rank, nbytes, calls int) (func() ([]time.Duration, error), error) {
	s := streamer{rank: r, stream: r.newStream()}
	s.view = r.OnStream(s.stream.Handle())
	b.Cleanup(s.stream.destroy)
	dst, src := s.ints(0, nbytes/4), s.ints(1, nbytes/4)
	alone, err := r.Split(ctx, r.Rank(), 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		comm.AllReduce(ctx, r.Comm, dst, src, comm.Sum),
		s.settle(comm.AllReduce(ctx, alone.OnStream(s.stream.Handle()), dst, src, comm.Sum)),
		alone.Close(),
	)
	times := make([]time.Duration, calls)
	return func() ([]time.Duration, error) {
		for i := range times {
			start := time.Now()
			if err := comm.AllReduce(b.Context(), s.view, dst, src, comm.Sum); err != nil {
				return nil, err
			}
			times[i] = time.Since(start)
		}
		return times, s.settle()
	}, err
}
