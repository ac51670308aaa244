//go:build cgo && (amd64 || arm64)

package driver

/*
#include <stdint.h>

typedef uintptr_t word;

// The caller clears the stack on both architectures, so a function may be given more arguments than it takes.
static word invoke(word fn, const word a[14]) {
	return ((word (*)(word, word, word, word, word, word, word, word, word, word, word, word, word, word))fn)(
		a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
}
*/
import "C"

import "unsafe"

// invoke goes through cgo where a build has it. That costs half of what purego does, and queueing
// a call on a stream enters the driver five times.
func invoke(fn uintptr, args *arguments, _ int) uintptr {
	words := (*C.word)(unsafe.Pointer((*[14]uintptr)(args))) // which compiles only while the lengths agree
	return uintptr(C.invoke(C.word(fn), words))
}
