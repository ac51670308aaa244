//go:build !linux

package sock

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/span"
)

// Read fills some of p, which is not empty. It returns 0, nil if nothing has arrived.
func (fd FD) Read(p []byte) (int, error) { return settleRead(recv(fd, p)) }

func recv(fd FD, p []byte) (int, error) { return unix.Read(int(fd), p) }

func send(fd FD, p []byte) (int, error) { return unix.Write(int(fd), p) }

func send2(fd FD, head, tail []byte) (int, error) {
	return unix.SendmsgBuffers(int(fd), [][]byte{head, tail}, nil, nil, 0)
}

func recvList(fd FD, s span.Span) (int, error) { return recv(fd, s.Front().Bytes()) }

func sendList(fd FD, s span.Span) (int, error) { return send(fd, s.Front().Bytes()) }

// BindToDevice needs Linux.
func BindToDevice(int, string) error { return errors.ErrUnsupported }

// DeferPort does nothing outside Linux.
func DeferPort(int) {}

// Unpace does nothing outside Linux.
func Unpace(int) {}

// Delivery needs Linux. Elsewhere all bytes count as delivered.
func (FD) Delivery() Delivery { return Delivery{Complete: true} }

// A Splicer needs Linux.
type Splicer struct{}

// NewSplicer needs Linux.
func NewSplicer(int) (*Splicer, error) { return nil, errors.ErrUnsupported }

// Write needs Linux.
func (*Splicer) Write(FD, []byte) (int, error) { return 0, errors.ErrUnsupported }

// Close does nothing.
func (*Splicer) Close() {}

// Abort serves devmem TCP, which only Linux has.
func (FD) Abort() {}
