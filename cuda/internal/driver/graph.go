package driver

import (
	"fmt"
	"unsafe"
)

var (
	cuStreamGetCaptureInfo  = Declare("cuStreamGetCaptureInfo_v3")
	cuUserObjectCreate      = Declare("cuUserObjectCreate")
	cuGraphRetainUserObject = Declare("cuGraphRetainUserObject")
)

// setFlag is the address of a C function that makes the word at its argument other than zero.
// The driver calls it on a thread of its own, perhaps during exit, where Go must not be entered.
var (
	setFlag    uintptr
	errSetFlag error
)

// A Graph is a CUgraph.
type Graph uintptr

// A Capture is the recording of streams into a Graph. Its ID is unique in the process, and not 0.
type Capture struct {
	ID    uint64
	Graph Graph
}

// Capture returns the Capture that s is in, or the zero Capture.
func (t *Thread) Capture(s Stream) (Capture, error) {
	const none, active = 0, 1
	err := t.Call(cuStreamGetCaptureInfo, uintptr(s), t.out(0), t.out(1), t.out(2), 0, 0, 0)
	switch status := t.scratch[0]; {
	case err != nil || status == none:
		return Capture{}, err
	case status != active:
		return Capture{}, cuStreamGetCaptureInfo.wrap(errCaptureInvalidated)
	}
	return Capture{ID: uint64(t.scratch[1]) + 1, Graph: Graph(t.scratch[2])}, nil
}

// Capture is Thread.Capture for a stream of c. It enters c only if the driver needs that, as it
// does to tell which stream a default one is.
func (c Context) Capture(s Stream) (capture Capture, err error) {
	if s > PerThreadStream {
		t := newThread()
		defer t.recycle()
		if capture, err = t.Capture(s); err == nil {
			return capture, nil
		}
	}
	err = c.DoOnStreams(func(t *Thread) error {
		capture, err = t.Capture(s)
		return err
	})
	return capture, err
}

// FlagEnd has the driver set a 64-bit flag outside Go's memory once g, its copies and its
// executable forms are all destroyed and done.
func (t *Thread) FlagEnd(g Graph, flag unsafe.Pointer) error {
	const references, noDestructorSync, move = 1, 1, 1
	if errSetFlag != nil {
		return fmt.Errorf("a graph needs the C library that the NVIDIA driver uses: %w", errSetFlag)
	}
	object, err := t.get(cuUserObjectCreate, uintptr(flag), setFlag, references, noDestructorSync)
	if err != nil {
		return err
	}
	return t.Call(cuGraphRetainUserObject, uintptr(g), object, references, move)
}
