//go:build !gpu

package ops

import (
	"sync"
	"time"

	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
)

const realGPU = false

func openGPU() (gpu, error) { return fakegpu.New(), nil }

// A stream is one of the program's, which runs by itself as a real one does.
type stream struct {
	*fakegpu.Stream
	gpu     *fakegpu.GPU
	stop    chan struct{}
	running sync.WaitGroup
}

type graph = *fakegpu.Graph

func (r *rank) newStream() *stream {
	s := &stream{Stream: r.fake().NewStream(), gpu: r.fake(), stop: make(chan struct{})}
	s.running.Go(func() {
		for {
			select {
			case <-s.stop:
				return
			case <-time.After(200 * time.Microsecond):
				s.Run()
			}
		}
	})
	return s
}

// destroy lets the queued work finish, as CUDA does.
func (s *stream) destroy() {
	close(s.stop)
	s.running.Wait()
	s.Run()
}

func (s *stream) synchronize()   { s.Run() }
func (s *stream) launch(g graph) { g.Launch(s.Stream) }

func (s *stream) copy(dst, src mem.Buffer) {
	s.Enqueue(func() {
		if err := s.gpu.Copy(dst, src); err != nil {
			panic(err)
		}
	})
}

// free waits for the stream as cudaFree does: with all other driver calls held up.
func (s *stream) free(mem.Buffer) {
	defer s.gpu.Block()()
	s.Run()
}
