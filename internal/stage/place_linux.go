package stage

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// place asks for huge pages on the given NUMA node. Both only affect speed, so
// a refusal is not an error.
func place(host []byte, node int) {
	_ = unix.Madvise(host, unix.MADV_HUGEPAGE)
	var nodes [16]uint64
	if node < 0 || node >= 64*len(nodes) {
		return
	}
	nodes[node/64] = 1 << (node % 64)
	const preferred = 1 // MPOL_PREFERRED
	_, _, _ = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&host[0])), uintptr(len(host)),
		preferred, uintptr(unsafe.Pointer(&nodes)), uintptr(64*len(nodes)), 0)
}
