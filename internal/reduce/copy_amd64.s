//go:build !noasm

#include "textflag.h"

// func moveString(dst, src, _ unsafe.Pointer, nbytes int)
TEXT ·moveString(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ nbytes+24(FP), CX
	REP
	MOVSB
	RET
