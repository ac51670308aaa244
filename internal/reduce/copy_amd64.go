//go:build !noasm

package reduce

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// leastString is the length from which a string move has earned its start-up time.
const leastString = 2 << 10

// Copy is like copy, for slices that do not overlap. It uses REP MOVSB, which writes
// whole cache lines without fetching them first. That is up to three times as fast
// when they lie in another core's cache, and Go avoids it on AMD processors.
func Copy(dst, src []byte) {
	if len(src) < leastString || !cpu.X86.HasERMS {
		copy(dst, src)
		return
	}
	for n := min(len(dst), len(src)); n > 0; n = min(len(dst), len(src)) {
		n = min(n, maxCallBytes)
		callPair(moveString, start(dst), start(src), start(src), n)
		dst, src = dst[n:], src[n:]
	}
}

//go:noescape
func moveString(dst, src, _ unsafe.Pointer, nbytes int)
