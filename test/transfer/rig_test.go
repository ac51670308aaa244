package transfer

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/mem"
	"github.com/goccl/goccl/p2p"
)

// patience bounds what must happen, on however slow a machine.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if orders := os.Getenv(ordersVariable); orders != "" {
		if err := runPeer(orders); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

type gpu interface {
	mem.Device
	Alloc(mem.DType, int) (mem.Buffer, error)
	Copy(dst, src mem.Buffer) error
	Close() error
}

// A link is a way for two Endpoints of this host to be joined.
type link struct {
	Name, Transport string
	Encrypt         bool
	Workers         int // or zero for what the machine allows
}

var (
	shm, tcpx = link{Name: "shm"}, link{Name: "tcpx", Transport: "tcpx"}
	encrypted = link{Name: "encrypted", Transport: "tcpx", Encrypt: true}
	shmCrew   = link{Name: "shm+workers", Workers: 2}
	links     = []link{shm, shmCrew, tcpx, encrypted}
)

func (l link) config() p2p.Config {
	return p2p.Config{
		Secret: []byte("test"), Transport: l.Transport, Encrypt: l.Encrypt, Conns: 3, PinnedBytes: 16 << 20,
		Timeout: patience, Logger: slog.New(slog.DiscardHandler),
	}
}

// A side is an Endpoint with the kind of memory that a test gives it.
type side struct {
	*p2p.Endpoint
	t    *testing.T
	gpu  gpu // nil for host memory
	conn *p2p.Conn
}

func listen(t *testing.T, cfg p2p.Config, onGPU bool) *side {
	s := &side{t: t}
	var err error
	if onGPU {
		s.gpu, err = openGPU()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.gpu.Close()) })
	}
	s.Endpoint, err = p2p.Listen("127.0.0.1:0", cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func join(t *testing.T, caller, target *side) {
	var err error
	caller.conn, err = caller.Dial(patient(t), target.Addr())
	require.NoError(t, err)
	target.conn, err = target.Accept(patient(t))
	require.NoError(t, err)
}

func (s setup) pair(t *testing.T) (caller, target *side) {
	engine.EndpointTuning.Store(&engine.Tuning{Workers: s.link.Workers})
	defer engine.EndpointTuning.Store(nil)
	caller, target = listen(t, s.link.config(), s.callerGPU), listen(t, s.link.config(), s.targetGPU)
	join(t, caller, target)
	return caller, target
}

// onEachLink runs a test with host memory.
func onEachLink(t *testing.T, test func(t *testing.T, caller, target *side)) {
	for _, l := range links {
		t.Run(l.Name, func(t *testing.T) {
			caller, target := setup{link: l}.pair(t)
			test(t, caller, target)
		})
	}
}

// A setup is a link, and whether each end has its memory on a GPU.
type setup struct {
	link                 link
	callerGPU, targetGPU bool
}

// everywhere runs a test in several setups, and with the tag long in all.
func everywhere(t *testing.T, test func(t *testing.T, caller, target *side)) {
	for _, s := range setups {
		t.Run(fmt.Sprintf("%s,gpus=%t,%t", s.link.Name, s.callerGPU, s.targetGPU), func(t *testing.T) {
			caller, target := s.pair(t)
			test(t, caller, target)
		})
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// buffer returns new memory of the side's kind that holds data.
func (s *side) buffer(data []byte) mem.Buffer {
	b := mem.Of(make([]byte, len(data)))
	if s.gpu != nil {
		var err error
		b, err = s.gpu.Alloc(mem.U8, len(data))
		require.NoError(s.t, err)
	}
	s.store(b, data)
	return b
}

func (s *side) copy(dst, src mem.Buffer) {
	if s.gpu != nil {
		require.NoError(s.t, s.gpu.Copy(dst, src))
		return
	}
	span.CopyOnHost(span.Opaque(dst).View().Span, span.Opaque(src).View().Span)
}

func (s *side) store(b mem.Buffer, data []byte) { s.copy(b, mem.Of(data)) }

func (s *side) load(b mem.Buffer) []byte {
	data := make([]byte, b.Len())
	s.copy(mem.Of(data), b)
	return data
}

// holds reports whether b holds data. Unlike an assertion, it prints no megabytes.
func (s *side) holds(b mem.Buffer, data []byte) bool { return bytes.Equal(s.load(b), data) }

func (s *side) expose(b mem.Buffer, access p2p.Access) *p2p.Region {
	region, err := s.Expose(b, access)
	require.NoError(s.t, err)
	return region
}

// random repeats after a prime number of bytes, since the race detector makes each one costly.
func random(seed, nbytes int) []byte {
	period := make([]byte, 4099)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(period) // it cannot fail
	return bytes.Repeat(period, nbytes/len(period)+1)[:nbytes:nbytes]
}

func extent(region *p2p.Region, offset, count int) []p2p.Extent {
	return []p2p.Extent{{Region: region.Handle(), Offset: offset, Count: count}}
}

// start runs a call on a goroutine of its own.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func await[T any](t *testing.T, c <-chan T) T {
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		require.FailNow(t, "a hang")
		panic("unreachable")
	}
}

// stillWorks passes a message each way.
func stillWorks(t *testing.T, a, b *p2p.Conn) {
	const tag = 1 << 30
	for _, way := range [][2]*p2p.Conn{{a, b}, {b, a}} {
		got := make([]int64, 1)
		require.NoError(t, way[0].Send(patient(t), mem.Of([]int64{42}), tag))
		_, err := way[1].Recv(patient(t), mem.Of(got), tag)
		require.NoError(t, err)
		require.Equal(t, []int64{42}, got)
		require.NoError(t, way[0].Err())
	}
}
