//go:build (amd64 || arm64) && !noasm && !race

package reduce

import "unsafe"

func raceRead(unsafe.Pointer, int)  {}
func raceWrite(unsafe.Pointer, int) {}
