package transfer

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/mem"
	"github.com/goccl/goccl/p2p"
)

func TestTheErrorsAreComms(t *testing.T) {
	ours := []error{p2p.ErrInvalid, p2p.ErrMismatch, p2p.ErrTruncated, p2p.ErrPeerLost, p2p.ErrAborted, p2p.ErrClosed}
	for i, theirs := range []error{comm.ErrInvalid, comm.ErrMismatch, comm.ErrTruncated, comm.ErrPeerLost, comm.ErrAborted, comm.ErrClosed} {
		assert.Same(t, theirs, ours[i])
	}
}

func TestMessagesOfEverySizeArrive(t *testing.T) {
	everywhere(t, func(t *testing.T, a, b *side) {
		for tag, size := range []int{0, 1, 64 << 10, 64<<10 + 1, 1 << 20} {
			data := random(size, size)
			src, dst, ctx := a.buffer(data), b.buffer(make([]byte, size+3)), patient(t)
			sent := start(func() error { return a.conn.Send(ctx, src, tag) })
			status, err := b.conn.Recv(ctx, dst, p2p.AnyTag)
			require.NoError(t, err)
			require.NoError(t, await(t, sent))
			assert.Equal(t, p2p.Status{Tag: tag, Count: size}, status)
			assert.True(t, b.holds(dst, append(data, 0, 0, 0)))
		}
	})
}

func TestAMessageThatDoesNotFitFailsAlone(t *testing.T) {
	a, b := setup{link: shm}.pair(t)
	for _, c := range []struct {
		src, dst   mem.Buffer
		send, recv error
	}{
		{mem.Of(make([]byte, 2)), mem.Of(make([]byte, 1)), nil, p2p.ErrTruncated},
		{mem.Of(make([]byte, large)), mem.Of(make([]byte, 1)), nil, p2p.ErrTruncated},
		{mem.Of(make([]byte, 2)), mem.Of(make([]int8, 2)), nil, p2p.ErrMismatch},
		{mem.Of(make([]byte, large)), mem.Of(make([]int8, large)), p2p.ErrAborted, p2p.ErrMismatch},
	} {
		sent := start(func() error { return a.conn.Send(t.Context(), c.src, 0) })
		_, err := b.conn.Recv(patient(t), c.dst, 0)
		require.ErrorIs(t, err, c.recv)
		require.ErrorIs(t, await(t, sent), c.send)
		stillWorks(t, a.conn, b.conn)
	}
	require.ErrorIs(t, a.conn.Send(t.Context(), mem.Buffer{}, -1), p2p.ErrInvalid)
	_, err := a.conn.Recv(t.Context(), mem.Buffer{}, -2)
	require.ErrorIs(t, err, p2p.ErrInvalid)
	require.ErrorIs(t, a.conn.Read(nil, mem.Buffer{}, nil), p2p.ErrInvalid) //nolint:staticcheck // the mistake under test
	stillWorks(t, a.conn, b.conn)
}

func TestClosingEndsTheCallsAtBothEndsButKeepsWhatWasSent(t *testing.T) {
	for name, end := range map[string]func(*side) error{
		"Conn":     func(s *side) error { return s.conn.Close() },
		"Endpoint": func(s *side) error { return s.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			onEachLink(t, func(t *testing.T, a, b *side) {
				var pending []<-chan error
				for _, c := range []*p2p.Conn{a.conn, b.conn} {
					pending = append(pending,
						start(func() error { return c.Send(t.Context(), mem.Of(make([]byte, large)), 1) }),
						start(func() error {
							_, err := c.Recv(t.Context(), mem.Buffer{}, 2)
							return err
						}))
				}
				stillWorks(t, a.conn, b.conn)
				require.NoError(t, a.conn.Send(patient(t), mem.Of([]byte{5}), 3))
				require.NoError(t, end(a))
				require.NoError(t, end(a))
				for _, result := range pending {
					require.ErrorIs(t, await(t, result), p2p.ErrClosed)
				}
				for _, c := range []*p2p.Conn{a.conn, b.conn} {
					await(t, c.Done())
					require.ErrorIs(t, c.Err(), p2p.ErrClosed)
					require.ErrorIs(t, c.Send(patient(t), mem.Buffer{}, 0), p2p.ErrClosed)
					require.ErrorIs(t, c.Read(patient(t), mem.Buffer{}, nil), p2p.ErrClosed)
				}
				got := []byte{0}
				_, err := b.conn.Recv(patient(t), mem.Of(got), 3)
				require.NoError(t, err)
				assert.Equal(t, []byte{5}, got)
				_, err = b.conn.Recv(patient(t), mem.Of(got), 3)
				require.ErrorIs(t, err, p2p.ErrClosed)
			})
		})
	}
}

func TestAClosedEndpointDoesNothing(t *testing.T) {
	e, other := listen(t, shm.config(), false), listen(t, shm.config(), false)
	region := e.expose(mem.Of([]byte{1}), both)
	accepting := start(func() error {
		_, err := e.Accept(t.Context())
		return err
	})
	require.NoError(t, e.Close())
	require.ErrorIs(t, await(t, accepting), p2p.ErrClosed)
	_, err := e.Dial(patient(t), other.Addr())
	require.ErrorIs(t, err, p2p.ErrClosed)
	_, err = e.Expose(mem.Buffer{}, both)
	require.ErrorIs(t, err, p2p.ErrClosed)
	require.NoError(t, region.Close())
}

func TestEndpointsCanBeJoinedTwiceAndToThemselves(t *testing.T) {
	for _, l := range []link{shm, tcpx} {
		a, b := setup{link: l}.pair(t)
		assert.Equal(t, []string{b.Addr(), a.Addr()}, []string{a.conn.RemoteAddr(), b.conn.RemoteAddr()})
		first, data := a.conn, random(1, large)
		self := *a
		for _, target := range []*side{b, &self} {
			join(t, a, target)
			first.Close()
			dst := a.buffer(make([]byte, large))
			require.NoError(t, a.conn.Read(patient(t), dst, extent(target.expose(mem.Of(data), p2p.Readable), 0, large)))
			assert.True(t, a.holds(dst, data))
			stillWorks(t, a.conn, target.conn)
		}
	}
}

func TestEitherSideCanAskForSockets(t *testing.T) {
	a, b := listen(t, shm.config(), false), listen(t, tcpx.config(), false)
	for _, way := range [][2]*side{{a, b}, {b, a}} {
		join(t, way[0], way[1])
		stillWorks(t, a.conn, b.conn)
	}
}

func TestDialSaysWhyItFailed(t *testing.T) {
	e := listen(t, tcpx.config(), false)
	for text, change := range map[string]func(*p2p.Config){
		"Config.Secret":                         func(cfg *p2p.Config) { cfg.Secret = []byte("other") },
		"Config.Encrypt is false here and true": func(cfg *p2p.Config) { cfg.Encrypt = true },
		"Config.Conns is 3 here and 4 there":    func(cfg *p2p.Config) { cfg.Conns = 4 },
	} {
		cfg := tcpx.config()
		change(&cfg)
		_, err := e.Dial(patient(t), listen(t, cfg, false).Addr())
		require.ErrorIs(t, err, p2p.ErrMismatch)
		require.ErrorContains(t, err, text)
		require.NotContains(t, err.Error(), "rank")
	}
	for _, addr := range []string{"", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", "tcp://127.0.0.1:1"} {
		_, err := e.Dial(patient(t), addr)
		require.ErrorIs(t, err, p2p.ErrInvalid, addr)
	}

	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer mute.Close()
	require.True(t, cancelled(t, within(5*time.Millisecond, func(ctx context.Context) error {
		_, err := e.Dial(ctx, mute.Addr().String())
		return err
	})))
	cfg := tcpx.config()
	cfg.Timeout = 20 * time.Millisecond
	_, err = listen(t, cfg, false).Dial(patient(t), mute.Addr().String())
	require.ErrorIs(t, err, p2p.ErrPeerLost)

	go func() {
		for conn, err := mute.Accept(); err == nil; conn, err = mute.Accept() {
			conn.Close()
		}
	}()
	_, err = e.Dial(patient(t), mute.Addr().String())
	require.ErrorIs(t, err, p2p.ErrPeerLost)
}

func TestListenChecksItsArguments(t *testing.T) {
	for text, change := range map[string]func(*p2p.Config){
		"Config.Transport":   func(cfg *p2p.Config) { cfg.Transport = "rdma" },
		"Config.Conns":       func(cfg *p2p.Config) { cfg.Conns = 65 },
		"Config.Timeout":     func(cfg *p2p.Config) { cfg.Timeout = -1 },
		"Config.PinnedBytes": func(cfg *p2p.Config) { cfg.PinnedBytes = 1 },
		"Config.Advertise":   func(cfg *p2p.Config) { cfg.Advertise = "node1:7000" },
		"Config.Device":      func(cfg *p2p.Config) { cfg.Devmem = "require" },
		"nosuchnic":          func(cfg *p2p.Config) { cfg.Interfaces = "nosuchnic" },
	} {
		cfg := shm.config()
		change(&cfg)
		_, err := p2p.Listen("127.0.0.1:0", cfg)
		require.ErrorIs(t, err, p2p.ErrInvalid)
		require.ErrorContains(t, err, text)
		require.NotContains(t, err.Error(), "rank")
	}
	_, err := p2p.Listen("7000", shm.config())
	require.ErrorIs(t, err, p2p.ErrInvalid)

	cfg := shm.config()
	cfg.Advertise, cfg.Transport = "node1", " TCPX "
	e := listen(t, cfg, false)
	port, advertised := strings.CutPrefix(e.Addr(), "node1:")
	require.True(t, advertised, e.Addr())
	_, err = p2p.Listen("127.0.0.1:"+port, cfg)
	require.ErrorContains(t, err, "in use")
}
