// Package sock does non-blocking I/O on sockets that Go's poller does not know.
// A socket in that poller wakes an idle thread for every packet, which costs
// more than a small message does.
package sock

import (
	"fmt"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/span"
)

// An FD is a non-blocking stream socket.
type FD int

// Detach takes the socket out of conn and closes conn, also on failure.
func Detach(conn net.Conn) (FD, error) {
	defer conn.Close()
	sc, ok := conn.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("%T is not a socket", conn)
	}
	fd := -1
	err := Control(sc, func(s int) (err error) {
		fd, err = unix.FcntlInt(uintptr(s), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return FD(fd), err
}

// Control calls f with the descriptor of conn.
func Control(conn syscall.Conn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return ControlRaw(raw, f)
}

// ControlRaw calls f with the descriptor of raw.
func ControlRaw(raw syscall.RawConn, f func(fd int) error) error {
	var inner error
	if err := raw.Control(func(fd uintptr) { inner = f(int(fd)) }); err != nil {
		return err
	}
	return inner
}

func settleRead(n int, err error) (int, error) {
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return settle(n, err)
}

// Write sends some of p. It returns 0, nil if the socket is full.
func (fd FD) Write(p []byte) (int, error) { return settle(send(fd, p)) }

// Write2 is Write for head followed by tail, neither of them empty.
func (fd FD) Write2(head, tail []byte) (int, error) { return settle(send2(fd, head, tail)) }

// ReadSpan is Read into host memory that may be a list.
func (fd FD) ReadSpan(s span.Span) (int, error) {
	if s.List == nil {
		return fd.Read(s.Bytes())
	}
	return settleRead(recvList(fd, s))
}

// WriteSpan is Write from host memory that may be a list.
func (fd FD) WriteSpan(s span.Span) (int, error) {
	if s.List == nil {
		return fd.Write(s.Bytes())
	}
	return settle(sendList(fd, s))
}

// A Delivery is the kernel's account of the bytes written to a socket.
type Delivery struct {
	// Complete is set if the peer's host has acknowledged them all.
	Complete bool
	// Waiting is set if that host owes an acknowledgement. It owes none for bytes that
	// are held back only because its process does not read.
	Waiting bool
	// Acked counts the acknowledged bytes.
	Acked uint64
}

// Close closes the socket.
func (fd FD) Close() { _ = unix.Close(int(fd)) }

// Reset closes the socket and discards what it has not sent.
func (fd FD) Reset() {
	_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	fd.Close()
}

func settle(n int, err error) (int, error) {
	//nolint:errorlint // these come straight from a system call
	switch err {
	case nil:
		return n, nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, err
}
