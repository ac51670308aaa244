package sock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Splicer writes to one socket without copying: the socket refers to the
// caller's pages, which must stay unchanged until the receiver has read them.
type Splicer struct {
	pipe  [2]int
	piped int // bytes that are in the pipe and not yet in the socket
}

// NewSplicer returns a Splicer that moves up to nbytes at a time.
func NewSplicer(nbytes int) (*Splicer, error) {
	s := new(Splicer)
	if err := unix.Pipe2(s.pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(uintptr(s.pipe[1]), unix.F_SETPIPE_SZ, nbytes); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Write is like FD.Write. After a short write, the next must be of the rest of p.
func (s *Splicer) Write(fd FD, p []byte) (int, error) {
	if s.piped == 0 {
		iov := unix.Iovec{Base: &p[0]}
		iov.SetLen(len(p))
		n, err := settle(result(unix.RawSyscall6(unix.SYS_VMSPLICE, uintptr(s.pipe[1]),
			uintptr(unsafe.Pointer(&iov)), 1, unix.SPLICE_F_NONBLOCK, 0, 0)))
		if n == 0 {
			return 0, err
		}
		s.piped = n
	}
	n, err := settle(result(unix.RawSyscall6(unix.SYS_SPLICE, uintptr(s.pipe[0]), 0, uintptr(fd), 0,
		uintptr(s.piped), unix.SPLICE_F_NONBLOCK)))
	s.piped -= n
	return n, err
}

// Close releases the Splicer.
func (s *Splicer) Close() {
	unix.Close(s.pipe[0])
	unix.Close(s.pipe[1])
}
