package sock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/span"
)

// These calls never block, so they skip the scheduler's bookkeeping.

// Read fills some of p, which is not empty. It returns 0, nil if nothing has arrived.
//
// A polling loop lives here. After a system call the processor mispredicts the return from each
// function that was entered before it, so this has as few below it as can be.
func (fd FD) Read(p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
	if errno == unix.EAGAIN {
		return 0, nil
	}
	return settleRead(result(n, 0, errno))
}

func send(fd FD, p []byte) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0))
}

func send2(fd FD, head, tail []byte) (int, error) {
	iov := [2]unix.Iovec{{Base: &head[0]}, {Base: &tail[0]}}
	iov[0].SetLen(len(head))
	iov[1].SetLen(len(tail))
	msg := unix.Msghdr{Iov: &iov[0], Iovlen: 2}
	return result(unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL))
}

func recvList(fd FD, s span.Span) (int, error) { return listCall(unix.SYS_RECVMSG, fd, s, 0) }

func sendList(fd FD, s span.Span) (int, error) {
	return listCall(unix.SYS_SENDMSG, fd, s, unix.MSG_NOSIGNAL)
}

// listCall moves as many runs of s as one call takes: a whole chunk of 4 KiB pages.
func listCall(trap uintptr, fd FD, s span.Span, flags uintptr) (int, error) {
	var iov [128]unix.Iovec
	n := 0
	for _, run := range s.Runs {
		iov[n].Base = (*byte)(run.Host)
		iov[n].SetLen(run.Len)
		n++
		if n == len(iov) {
			break
		}
	}
	msg := unix.Msghdr{Iov: &iov[0]}
	msg.SetIovlen(n)
	return result(unix.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_DONTWAIT|flags))
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// BindToDevice makes the socket send and receive through the named NIC alone.
func BindToDevice(fd int, name string) error { return unix.BindToDevice(fd, name) }

// DeferPort lets a socket that binds a source address pick its port when it
// connects, so that one port can serve many destinations.
func DeferPort(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) }

// Unpace drops a pacing congestion control such as BBR, whose timers only slow
// a connection that never leaves the host.
func Unpace(fd int) { _ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") }

// Abort resets the connection and discards what it has not sent, but keeps the
// descriptor, and with it the devmem fragments that it has handed out.
func (fd FD) Abort() {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
}
