//go:build (amd64 || arm64) && !noasm && race

package reduce

import (
	"runtime"
	"unsafe"
)

func raceRead(p unsafe.Pointer, nbytes int)  { runtime.RaceReadRange(p, nbytes) }
func raceWrite(p unsafe.Pointer, nbytes int) { runtime.RaceWriteRange(p, nbytes) }
