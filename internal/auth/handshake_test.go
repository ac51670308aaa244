package auth

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/fault"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	loopback  = netip.MustParseAddr("127.0.0.1")
	testCreds = NewCredentials([]byte("secret"), "job")
	testHello = Hello{Purpose: Data, Roster: [16]byte{1, 15: 2}, From: 3, To: 7, Index: -5, Token: 1<<63 + 9}
)

// A rig is a server for rank 7 that greets each admitted connection with "hi"
// and then echoes.
type rig struct {
	addr     net.Addr
	admitted chan Hello
	rejected chan error
}

func listen(t *testing.T) net.Listener {
	l, err := Listen(loopback, PortRange{})
	require.NoError(t, err)
	return l
}

func newRig(t *testing.T, l net.Listener, capacity int, timeout time.Duration) *rig {
	return newRigWith(t, testCreds, l, capacity, timeout)
}

func newRigWith(t *testing.T, creds Credentials, l net.Listener, capacity int, timeout time.Duration) *rig {
	r := &rig{l.Addr(), make(chan Hello, 1000), make(chan error, 1000)}
	s := &Server{
		Credentials: creds,
		Timeout:     timeout,
		Accept:      func(h Hello) bool { return h.To == 7 },
		Rejected:    func(_ net.Addr, reason error) { r.rejected <- reason },
		Handle: func(ctx context.Context, conn net.Conn, h Hello) {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			r.admitted <- h
			_, _ = io.Copy(conn, io.MultiReader(bytes.NewBufferString("hi"), conn))
		},
	}
	var group errgroup.Group
	group.Go(func() error { return s.serve(t.Context(), l, newLobby(capacity)) })
	t.Cleanup(func() { assert.NoError(t, group.Wait()) })
	return r
}

func defaultRig(t *testing.T) *rig { return newRig(t, listen(t), lobbyCapacity(), 0) }

func dial(t *testing.T, addr net.Addr) net.Conn {
	conn, err := net.Dial(addr.Network(), addr.String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// greet is for a test that does not go on to use the connection, or does so unencrypted.
func greet(ctx context.Context, conn net.Conn, creds Credentials, hello Hello) error {
	_, err := GreetConn(ctx, conn, creds, hello)
	return err
}

func requireRefusal(t *testing.T, err error, want Reason) Refusal {
	t.Helper()
	var refusal *Refusal
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, want, refusal.Reason)
	return *refusal
}

func TestHandshakeLeavesTheStreamIntact(t *testing.T) {
	dir, err := os.MkdirTemp("", "auth") // t.TempDir may be too long for a socket
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	unix, err := net.Listen("unix", filepath.Join(dir, "s"))
	require.NoError(t, err)
	for _, l := range []net.Listener{listen(t), unix} {
		r := newRig(t, l, 8, 0)
		for _, from := range []int{3, -1} {
			conn, hello := dial(t, r.addr), testHello
			hello.From = from
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, greet(ctx, conn, testCreds, hello))
			cancel()
			assert.Equal(t, hello, <-r.admitted)
			_, err := conn.Write([]byte("!"))
			require.NoError(t, err)
			got := make([]byte, 3)
			_, err = io.ReadFull(conn, got)
			require.NoError(t, err)
			assert.Equal(t, "hi!", string(got))
		}
	}
}

func TestBothEndsLearnWhyTheyDiffer(t *testing.T) {
	r := defaultRig(t)
	for want, c := range map[Reason]struct {
		creds Credentials
		to    int
	}{
		WrongKey:  {NewCredentials([]byte("other"), "job"), 7},
		WrongJob:  {NewCredentials([]byte("secret"), "other"), 7},
		WrongRank: {testCreds, 8},
	} {
		err := greet(t.Context(), dial(t, r.addr), c.creds, Hello{From: 3, To: c.to})
		requireRefusal(t, err, want)
		require.ErrorIs(t, err, fault.ErrMismatch)
		assert.Equal(t, 3, requireRefusal(t, <-r.rejected, want).Rank)
	}
	assert.Empty(t, r.admitted)
}

// script is a peer that says its bytes and records what it is told.
type script struct {
	io.Reader
	told bytes.Buffer
}

func (s *script) Write(b []byte) (int, error) { return s.told.Write(b) }

func against(peerSays []byte) *handshake {
	return &handshake{conn: &script{Reader: bytes.NewReader(peerSays)}, creds: testCreds}
}

func TestOtherVersion(t *testing.T) {
	future := []byte("goccl\n\x01\x02 and a longer opening than today's")
	require.ErrorContains(t, against(future).greet(testHello), "versions differ: 6 here, 258 at the other end")

	r := defaultRig(t)
	conn := dial(t, r.addr)
	_, err := conn.Write(future)
	require.NoError(t, err)
	prefix := make([]byte, prefixBytes)
	_, err = io.ReadFull(conn, prefix)
	require.NoError(t, err)
	assert.Equal(t, "goccl\n\x00\x06", string(prefix))
	conn.Close()
	assert.Equal(t, 258, requireRefusal(t, <-r.rejected, WrongVersion).Version)
}

func TestHTTPIsNotGoccl(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	requireRefusal(t, greet(t.Context(), dial(t, web.Listener.Addr()), testCreds, testHello), NotGoccl)

	r := defaultRig(t)
	_, err := io.WriteString(dial(t, r.addr), "GET / HTTP/1.1\r\n\r\n")
	require.NoError(t, err)
	requireRefusal(t, <-r.rejected, NotGoccl)
}

func TestRecordedHandshakeIsRefused(t *testing.T) {
	r := defaultRig(t)
	h := &handshake{conn: dial(t, r.addr), creds: testCreds}
	require.NoError(t, h.greet(testHello))
	recorded := bytes.NewBuffer(h.transcript)
	var dialler, listener []byte
	dialler = append(dialler, recorded.Next(prefixBytes+nonceBytes)...)
	listener = append(listener, recorded.Next(prefixBytes+nonceBytes)...)
	dialler = append(dialler, recorded.Next(proofBytes)...)
	listener = append(listener, recorded.Next(verdictBytes)...)

	conn := dial(t, r.addr)
	_, err := conn.Write(dialler)
	require.NoError(t, err)
	requireRefusal(t, <-r.rejected, WrongKey)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, make([]byte, tagBytes), answer[len(answer)-tagBytes:], "a stranger is given nothing keyed")

	requireRefusal(t, against(listener).greet(testHello), WrongKey)
}

func TestGreetIsCancelled(t *testing.T) {
	l := listen(t)
	defer l.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, greet(ctx, dial(t, l.Addr()), testCreds, testHello), context.DeadlineExceeded)
}

// Ranks of different builds must keep deriving the same keys.
func TestKeyDerivationIsStable(t *testing.T) {
	assert.Equal(t, "8a050f2ebd8f0e6593b24e9f25a50e2d684eb88e8e4d36a4d5b1508ffe05db80", hex.EncodeToString(testCreds.GossipKey()))
	assert.NotEqual(t, testCreds.GossipKey(), NewCredentials([]byte("secret"), "other").GossipKey())
	assert.NotEqual(t, testCreds, NewCredentials([]byte("secret\n"), "job"))
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Add(append([]byte("goccl\n\x00\x06"), make([]byte, nonceBytes+proofBytes)...))
	f.Fuzz(func(t *testing.T, peerSays []byte) {
		require.Error(t, against(peerSays).greet(testHello))
		h := against(peerSays)
		if h.readOpening() != nil {
			return
		}
		require.NoError(t, h.sendOpening())
		if hello, reason, err := h.readProof(); err == nil {
			assert.Equal(t, WrongKey, reason)
			assert.Equal(t, peerSays[prefixBytes+nonceBytes:][:helloBytes], appendHello(nil, hello))
		}
	})
}
