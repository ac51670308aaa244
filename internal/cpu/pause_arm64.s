//go:build !noasm

#include "textflag.h"

// func Pause()
TEXT ·Pause(SB), NOSPLIT, $0-0
	// YIELD is a no-op on most cores, whereas ISB stalls about as long as x86's PAUSE.
	ISB $15
	RET

// func Prefetch(p *byte)
TEXT ·Prefetch(SB), NOSPLIT, $0-8
	MOVD p+0(FP), R0
	PRFM (R0), PLDL1KEEP
	RET

// func Publish(word *atomic.Uint32, value uint32)
TEXT ·Publish(SB), NOSPLIT, $0-12
	MOVD  word+0(FP), R0
	MOVWU value+8(FP), R1
	STLRW R1, (R0)
	RET
