package main

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (c *checkup) checkSharedMemory() {
	fd, err := unix.MemfdCreate("goccl", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err == nil {
		err = unix.Close(fd)
	}
	c.report("shared memory", "memfd_create works, so /dev/shm is not needed", os.NewSyscallError("memfd_create", err), absent,
		"allow that system call, or set GOCCL_TRANSPORT=tcpx")

	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // without Yama there is no such file
	if err = readOwnMemory(); err == nil {
		err = yamaObjects(strings.TrimSpace(string(scope)), mayTrace())
	}
	c.report("single-copy reads", "process_vm_readv is allowed", err, absent,
		"for faster large messages within a host, give the ranks CAP_SYS_PTRACE or set kernel.yama.ptrace_scope=0")
}

// readOwnMemory fails if the kernel lacks the system call or a filter blocks it.
func readOwnMemory() error {
	dst, src := make([]byte, 1), []byte{1}
	remote := unix.RemoteIovec{Base: uintptr(unsafe.Pointer(&src[0])), Len: 1}
	_, err := unix.ProcessVMReadv(os.Getpid(), []unix.Iovec{{Base: &dst[0], Len: 1}}, []unix.RemoteIovec{remote}, 0)
	return os.NewSyscallError("process_vm_readv", err)
}

// yamaObjects says whether a ptrace_scope keeps sibling processes from reading each other.
func yamaObjects(scope string, mayTrace bool) error {
	if scope == "" || scope == "0" || mayTrace && scope != "3" {
		return nil
	}
	return fmt.Errorf("kernel.yama.ptrace_scope is %s, so ranks cannot read each other's memory", scope)
}

func mayTrace() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
}
