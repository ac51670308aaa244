package tcpx

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"math/big"
	"net"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/testkit/linktest"
)

// A driver stands in for the engine at one end of a Link. Unlike a linktest.End, it
// allocates nothing and checks nothing.
type driver struct {
	link             link.Link
	memory           []byte
	piece            link.Piece
	landings         [64]plainLanding // far more than the lanes hold at once
	landed           int
	frames, received int
	delivered        bool
}

type plainLanding struct {
	dst      []byte
	received *int
}

func (l *plainLanding) Direct() span.Span                 { return span.Of(l.dst) }
func (l *plainLanding) Write(offset int, p []byte)        { copy(l.dst[offset:], p) }
func (l *plainLanding) Done(nbytes int)                   { *l.received += nbytes }
func (*plainLanding) Unpack(int, span.Span) device.Ticket { panic("there is no GPU") }

func (d *driver) Frame(*link.Header, []byte) error {
	d.frames++
	return nil
}

func (d *driver) Land(_ uint64, offset, nbytes int, _ link.Form) (link.Landing, error) {
	l := &d.landings[d.landed%len(d.landings)]
	d.landed++
	*l = plainLanding{d.memory[offset:][:nbytes], &d.received}
	return l, nil
}

func (d *driver) Delivered() { d.delivered = true }

func (d *driver) putMemory() {
	d.delivered = false
	d.piece = link.Piece{Data: span.Of(d.memory), Total: len(d.memory), Sender: d}
	d.link.Put(&d.piece)
}

// pollUntil polls the drivers in turn, without sleeping.
func pollUntil(done func() bool, drivers ...*driver) error {
	for !done() {
		for _, d := range drivers {
			if _, err := d.link.Poll(d, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// drivePair returns the ends of a Link that has its lanes, each with so much memory.
func drivePair(t testing.TB, setup linktest.Setup, nbytes int) (a, b *driver) {
	p := linktest.Connect(t, setup)
	p.Finish(linktest.Put(p.A, p.B, linktest.Shape{Size: 8}))
	return &driver{link: p.A.Link, memory: linktest.Pattern(1, nbytes)}, &driver{link: p.B.Link, memory: linktest.Pattern(2, nbytes)}
}

var emptyHeader link.Header

// passFrame sends a frame and polls until it has arrived.
func passFrame(from, to *driver, payload []byte) error {
	to.frames = 0
	from.link.Send(&emptyHeader, payload)
	from.link.Flush()
	return pollUntil(func() bool { return to.frames > 0 }, to)
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector a sync.Pool drops items on purpose")
	}
	for _, encrypt := range []bool{false, true} {
		a, b := drivePair(t, onLoopback(link.Config{Encrypt: encrypt}), 2*maxChunk)
		var err error
		round := func() {
			a.putMemory()
			err = cmp.Or(err, pollUntil(func() bool { return a.delivered }, a, b), passFrame(a, b, a.memory[:20_000]), passFrame(b, a, a.memory[:8]))
		}
		for range 20 {
			round()
		}
		assert.Zero(t, testing.AllocsPerRun(50, round), "encrypt=%t", encrypt)
		require.NoError(t, err)
	}
}

// BenchmarkSmallFrames times a round trip of 8 bytes, with both ends on one goroutine.
// Only a Link between hosts keeps what it sends.
func BenchmarkSmallFrames(b *testing.B) {
	for _, kind := range []struct {
		name            string
		remote, encrypt bool
	}{{"one host", false, false}, {"two hosts", true, false}, {"encrypted", true, true}} {
		b.Run(kind.name, func(b *testing.B) {
			setup := onLoopback(link.Config{Encrypt: kind.encrypt})
			setup.Remote = kind.remote
			near, far := drivePair(b, setup, 8)
			for b.Loop() {
				if err := cmp.Or(passFrame(near, far, near.memory), passFrame(far, near, near.memory)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkEncryption sets an encrypted Link beside one crypto/tls stream. Each has one
// goroutine at either end, and moves 64 MiB from memory to memory over loopback. They
// take turns, and the figures are medians.
func BenchmarkEncryption(b *testing.B) {
	b.Run("as within a host", func(b *testing.B) { raceTLS(b, false) })
	b.Run("as between hosts", func(b *testing.B) { raceTLS(b, true) })
}

func raceTLS(b *testing.B, remote bool) {
	const nbytes = 64 << 20
	setup := onLoopback(link.Config{Encrypt: true, Lanes: 8})
	setup.Remote = remote
	sender, receiver := drivePair(b, setup, nbytes)
	client, server := tlsPair(b, remote)

	rate := func(send, receive func() error) float64 {
		start := time.Now()
		var receiving errgroup.Group
		receiving.Go(receive)
		require.NoError(b, send())
		require.NoError(b, receiving.Wait())
		return nbytes / time.Since(start).Seconds() / 1e9
	}
	var ours, theirs, speedUps []float64
	for b.Loop() {
		receiver.received = 0
		sender.putMemory()
		our := rate(
			func() error { return pollUntil(func() bool { return sender.delivered }, sender) },
			func() error { return pollUntil(func() bool { return receiver.received == nbytes }, receiver) },
		)
		their := rate(
			func() error {
				_, err := client.Write(sender.memory)
				return err
			},
			func() error {
				_, err := io.ReadFull(server, receiver.memory)
				return err
			},
		)
		ours, theirs, speedUps = append(ours, our), append(theirs, their), append(speedUps, our/their)
	}
	for unit, values := range map[string][]float64{"goccl-GB/s": ours, "tls-GB/s": theirs, "speed-up": speedUps} {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
	b.ReportMetric(0, "ns/op")
}

// tlsPair returns the ends of a TLS 1.3 stream, on sockets with a Link's options.
func tlsPair(t testing.TB, remote bool) (client, server *tls.Conn) {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	require.NoError(t, err)
	config := &tls.Config{
		Certificates:       []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		InsecureSkipVerify: true, DynamicRecordSizingDisabled: true,
	}
	var listening net.ListenConfig
	listening.SetMultipathTCP(false)
	l, err := listening.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	far, err := l.Accept()
	require.NoError(t, err)
	for _, conn := range []net.Conn{near, far} {
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, sock.Control(conn.(*net.TCPConn), func(fd int) error {
			if !remote {
				sock.Unpace(fd)
			}
			return nil
		}))
	}
	return tls.Client(near, config), tls.Server(far, config)
}
