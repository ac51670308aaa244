package ops

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/mem"
)

// patience is how long a step may take before it counts as a hang.
const patience = 60 * time.Second

var transports = []string{"auto", "tcpx"}

// A gpu is a cuda.Device or a fakegpu.GPU.
type gpu interface {
	mem.Device
	Alloc(mem.DType, int) (mem.Buffer, error)
	Free(mem.Buffer) error
	Copy(dst, src mem.Buffer) error
	Close() error
}

// A memory says where the ranks of a job keep their buffers.
type memory string

const (
	onHost    memory = "host"
	onGPU     memory = "gpu"
	evenOnGPU memory = "mixed"
	oddOnGPU  memory = "mixed-odd"
)

func (m memory) usesGPU(rank int) bool {
	return m == onGPU || m == evenOnGPU && rank%2 == 0 || m == oddOnGPU && rank%2 == 1
}

// A setup describes a job whose ranks are goroutines.
type setup struct {
	ranks  int
	memory memory
	config comm.Config // of every rank
	sizes  engine.Tuning
	// unnamed leaves Config.Device empty, so that the library first meets a GPU in a buffer.
	unnamed bool
	// gpus are the ranks' GPUs, if not those of openGPU.
	gpus []gpu
}

func (s setup) String() string {
	name := fmt.Sprintf("%d-%s", s.ranks, s.memory)
	for _, part := range []string{s.config.Transport, s.config.Algorithm, s.config.Unpack} {
		if part != "" {
			name += "-" + part
		}
	}
	for _, option := range []struct {
		name string
		on   bool
	}{
		{"reproducible", s.config.Reproducible}, {"unnamed", s.unnamed}, {"noeager", s.sizes.EagerLimit < 0},
		{"segments", s.sizes.Segment != 0}, {"workers", s.sizes.Workers > 0}, {"singlecopy", s.sizes.SingleCopy},
	} {
		if option.on {
			name += "-" + option.name
		}
	}
	return name
}

// A rank is one member of a job.
type rank struct {
	*comm.Comm
	gpu   gpu // nil if its buffers are on the host
	arena mem.Buffer
	// way, if set, makes the calls of trials otherwise than on the Comm itself.
	way func(call func(*comm.Comm) error) error
}

func (r *rank) make(call func(*comm.Comm) error) error {
	if r.way != nil {
		return r.way(call)
	}
	return call(r.Comm)
}

type job struct {
	setup
	members []*rank
}

// hostOnly skips a test in the run that is there for the real GPU.
func hostOnly(t testing.TB) {
	if realGPU {
		t.Skip("uses no real GPU")
	}
}

func (s setup) join(t testing.TB) *job {
	t.Helper()
	if s.memory == onHost || s.gpus != nil {
		hostOnly(t)
	}
	j := &job{setup: s}
	cfgs := make([]comm.Config, s.ranks)
	for i := range cfgs {
		r := new(rank)
		j.members, cfgs[i] = append(j.members, r), s.config
		if cfgs[i].Logger == nil {
			cfgs[i].Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
		}
		if !s.memory.usesGPU(i) {
			continue
		}
		if s.gpus != nil {
			r.gpu = s.gpus[i]
		} else {
			var err error
			r.gpu, err = openGPU()
			require.NoError(t, err)
		}
		t.Cleanup(func() { require.NoError(t, r.gpu.Close()) })
		if !s.unnamed {
			cfgs[i].Device = r.gpu
		}
	}
	comms, err := comm.JoinLocal(engine.WithTuning(t.Context(), s.sizes), cfgs)
	require.NoError(t, err)
	for i, c := range comms {
		j.members[i].Comm = c
	}
	t.Cleanup(func() { j.all(t, func(_ context.Context, r *rank) error { return r.Close() }) })
	return j
}

// each runs f on every rank at once, and returns their errors.
func (j *job) each(f func(context.Context, *rank) error) []error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	errs := make([]error, len(j.members))
	var ranks errgroup.Group
	for i, r := range j.members {
		ranks.Go(func() error {
			errs[i] = f(ctx, r)
			return nil
		})
	}
	_ = ranks.Wait()
	return errs
}

// all requires f to succeed on every rank.
func (j *job) all(t require.TestingT, f func(context.Context, *rank) error) {
	require.NoError(t, errors.Join(j.each(func(ctx context.Context, r *rank) error {
		err := f(ctx, r)
		if err != nil {
			r.Abort(err) // or the others would wait
		}
		return err
	})...))
}

// alloc returns bytes in the rank's kind of memory, which last as long as the job.
func (r *rank) alloc(nbytes int) mem.Buffer {
	if r.gpu == nil {
		return mem.Of(make([]byte, nbytes))
	}
	return must(r.gpu.Alloc(mem.U8, nbytes))
}

// put copies data to a new buffer.
func (r *rank) put(data []byte) mem.Buffer {
	b := r.alloc(len(data))
	r.store(b, data)
	return b
}

// stage is put with memory that the next call uses again.
func (r *rank) stage(data []byte) mem.Buffer {
	if r.arena.Len() < len(data) {
		r.arena = r.alloc(2 * len(data))
	}
	b := as(r.arena.Slice(0, len(data)), mem.U8)
	r.store(b, data)
	return b
}

func (r *rank) store(b mem.Buffer, data []byte) { r.copy(as(b, mem.U8), mem.Of(data)) }

func (r *rank) load(b mem.Buffer) []byte {
	data := make([]byte, b.Len()*b.DType().Size())
	r.copy(mem.Of(data), as(b, mem.U8))
	return data
}

func (r *rank) copy(dst, src mem.Buffer) {
	if r.gpu == nil {
		span.CopyOnHost(span.Opaque(dst).View().Span, span.Opaque(src).View().Span)
	} else if err := r.gpu.Copy(dst, src); err != nil {
		panic(err)
	}
}

// as is mem.View for a buffer in any memory.
func as(b mem.Buffer, t mem.DType) mem.Buffer {
	v := span.Opaque(b).View()
	v.Type = t
	if !v.OnGPU() && v.List == nil {
		return must(mem.View(v.Bytes(), t))
	}
	return mem.Buffer(span.Hide(v))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// noise returns bytes that depend on the seed alone. It repeats, with a period that
// divides no size in the library, since the race detector makes long loops slow.
func noise(seed, nbytes int) []byte {
	const period = 1021
	data := make([]byte, nbytes)
	rng := rand.NewPCG(uint64(seed), 0)
	for i := range min(nbytes, period) {
		data[i] = byte(rng.Uint64())
	}
	return repeat(data, period)
}

// repeat fills data with its first period bytes.
func repeat(data []byte, period int) []byte {
	for ; period < len(data); period *= 2 {
		copy(data[period:], data[:period])
	}
	return data
}

// differ describes the first difference, where testify would print megabytes.
func differ(got, want []byte) error {
	if string(got) == string(want) {
		return nil
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	return fmt.Errorf("at byte %d, got % x (of %d bytes), want % x (of %d)",
		at, got[at:min(at+8, len(got))], len(got), want[at:min(at+8, len(want))], len(want))
}

// over waits for requests without helping them along.
func over(t *testing.T, requests ...*comm.Request) {
	t.Helper()
	for i, r := range requests {
		select {
		case <-r.Done():
		case <-time.After(patience):
			require.FailNow(t, "hang", "request %d is still pending", i)
		}
	}
}

func pending(r *comm.Request) bool {
	select {
	case <-r.Done():
		return false
	default:
		return true
	}
}

// linuxOnly skips a test of shared memory, or one that reads /proc.
func linuxOnly(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
}
