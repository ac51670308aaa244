package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/mem"
)

// BenchmarkStream times AllReduces on the streams of two ranks in one process, which do not take
// turns on the GPU. It reports the time that one takes, and the host's median time to queue one.
//
// Threads that launch at once wait for each other in the driver, which ranks in processes of their
// own do not. So queueing is also timed after the other rank has queued its calls. The first call of
// such a row finds its stream idle.
func BenchmarkStream(b *testing.B) {
	const inARow = 32
	for _, transport := range transports {
		for _, nbytes := range []int{1 << 10, 1 << 20, 16 << 20, 256 << 20} {
			b.Run(fmt.Sprintf("%s/%d", transport, nbytes), func(b *testing.B) {
				j := setup{ranks: 2, memory: onGPU, config: comm.Config{Transport: transport}}.join(b)
				calls := min(inARow, (1<<30)/nbytes)
				ranks := [2]*timedRank{newTimedRank(b, j.members[0], nbytes, calls), newTimedRank(b, j.members[1], nbytes, calls)}
				together := func(ctx context.Context, r *rank) error {
					return ranks[r.Rank()].settle(ranks[r.Rank()].queue(ctx))
				}
				j.all(b, together) // which gets the memory
				var contended, alone, firsts []time.Duration
				for b.Loop() {
					j.all(b, together)
					contended = append(contended, ranks[0].times...)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*calls), "ns/op")
				for range b.N {
					first, second := ranks[1].queue(b.Context()), ranks[0].queue(b.Context())
					require.NoError(b, errors.Join(ranks[1].settle(first), ranks[0].settle(second)))
					alone, firsts = append(alone, ranks[0].times...), append(firsts, ranks[0].times[0])
				}
				b.ReportMetric(medianMicroseconds(alone), "µs-to-queue")
				b.ReportMetric(medianMicroseconds(firsts), "µs-to-queue-first")
				b.ReportMetric(medianMicroseconds(contended), "µs-to-queue-at-once")
			})
		}
	}
}

func medianMicroseconds(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / 1e3
}

type timedRank struct {
	streamer
	dst, src mem.Buffer
	times    []time.Duration // to queue each call of the last round
}

func newTimedRank(b *testing.B, r *rank, nbytes, calls int) *timedRank {
	s := streamer{rank: r, stream: r.newStream()}
	s.view = r.OnStream(s.stream.Handle())
	b.Cleanup(s.stream.destroy)
	return &timedRank{s, s.ints(0, nbytes/4), s.ints(1, nbytes/4), make([]time.Duration, calls)}
}

func (r *timedRank) queue(ctx context.Context) error {
	for i := range r.times {
		start := time.Now()
		if err := comm.AllReduce(ctx, r.view, r.dst, r.src, comm.Sum); err != nil {
			return err
		}
		r.times[i] = time.Since(start)
	}
	return nil
}
