package driver

import "unsafe"

var (
	cuStreamCreateWithPriority = Declare("cuStreamCreateWithPriority")
	cuStreamDestroy            = Declare("cuStreamDestroy_v2")
	cuStreamQuery              = Declare("cuStreamQuery")
	cuStreamSynchronize        = Declare("cuStreamSynchronize")
	cuStreamIsCapturing        = Declare("cuStreamIsCapturing")
	cuStreamWaitEvent          = Declare("cuStreamWaitEvent")
	cuStreamBatchMemOp         = Declare("cuStreamBatchMemOp_v2")
	cuEventCreate              = Declare("cuEventCreate")
	cuEventDestroy             = Declare("cuEventDestroy_v2")
	cuEventRecord              = Declare("cuEventRecord")
	cuEventQuery               = Declare("cuEventQuery")
	cuModuleLoadData           = Declare("cuModuleLoadData")
	cuModuleUnload             = Declare("cuModuleUnload")
	cuModuleGetFunction        = Declare("cuModuleGetFunction")
	cuFuncLoad                 = Declare("cuFuncLoad")
	cuLaunchKernel             = Declare("cuLaunchKernel")
)

// The driver's handles.
type (
	// A Stream is a CUstream.
	Stream uintptr
	// An Event is a CUevent.
	Event uintptr
	// A Module is a CUmodule.
	Module uintptr
	// A Kernel is a CUfunction.
	Kernel uintptr
)

// The default streams.
const (
	// LegacyStream waits for every stream that was not made non-blocking.
	LegacyStream Stream = 1
	// PerThreadStream means a different stream on each thread.
	PerThreadStream Stream = 2
)

// NewStream returns a stream that does not wait for the default stream, and
// whose kernels go before the blocks that others have yet to start.
func (t *Thread) NewStream() (Stream, error) {
	const nonBlocking = 1
	const urgent = ^uintptr(99) // -100, which the driver clamps to its highest priority
	s, err := t.get(cuStreamCreateWithPriority, nonBlocking, urgent)
	return Stream(s), err
}

// DestroyStream undoes NewStream.
func (t *Thread) DestroyStream(s Stream) error { return t.Call(cuStreamDestroy, uintptr(s)) }

// Idle reports whether all work on s has finished.
func (t *Thread) Idle(s Stream) (bool, error) { return t.ready(cuStreamQuery, uintptr(s)) }

// Synchronize waits until s is idle.
func (t *Thread) Synchronize(s Stream) error { return t.Call(cuStreamSynchronize, uintptr(s)) }

// Capturing reports whether work on s would become part of a graph, or would ruin the
// capture of a stream that s waits for.
func (t *Thread) Capturing(s Stream) (bool, error) {
	c := t.status(cuStreamIsCapturing, uintptr(s), t.out(0))
	if c == errImplicitCapture {
		return true, nil
	}
	return c == 0 && t.scratch[0] != 0, cuStreamIsCapturing.wrap(c)
}

// NewEvent returns an event that keeps no time.
func (t *Thread) NewEvent() (Event, error) {
	const disableTiming = 2
	e, err := t.get(cuEventCreate, disableTiming)
	return Event(e), err
}

// DestroyEvent undoes NewEvent.
func (t *Thread) DestroyEvent(e Event) error { return t.Call(cuEventDestroy, uintptr(e)) }

// Record puts e behind the work on s.
func (t *Thread) Record(e Event, s Stream) error {
	return t.Call(cuEventRecord, uintptr(e), uintptr(s))
}

// Await has later work on s wait for the work before e.
func (t *Thread) Await(s Stream, e Event) error {
	return t.Call(cuStreamWaitEvent, uintptr(s), uintptr(e), 0)
}

// A WordOp is a CUstreamBatchMemOpParams: what a stream does with 32 bits of pinned memory.
type WordOp struct {
	operation uint32
	addr      uintptr
	value     uint32
	_         [7]uint32 // flags of zero, and the rest of the union
}

// AwaitWord has later work wait until the word at addr has reached value. The word may wrap around.
func AwaitWord(addr uintptr, value uint32) WordOp {
	return WordOp{operation: 1, addr: addr, value: value}
}

// WriteWord sets the word at addr, once all earlier writes of the stream can be seen.
func WriteWord(addr uintptr, value uint32) WordOp {
	return WordOp{operation: 2, addr: addr, value: value}
}

// QueueWordOps puts up to three on s, in order. No kernel runs for them, so other processes can have the GPU.
func (t *Thread) QueueWordOps(s Stream, ops ...WordOp) error {
	return t.Call(cuStreamBatchMemOp, uintptr(s), uintptr(copy(t.wordOps[:], ops)), uintptr(unsafe.Pointer(&t.wordOps)), 0)
}

// Passed reports whether the work before e has finished.
func (t *Thread) Passed(e Event) (bool, error) { return t.ready(cuEventQuery, uintptr(e)) }

// LoadModule compiles PTX for the current GPU.
func (t *Thread) LoadModule(ptx string) (Module, error) {
	m, err := t.get(cuModuleLoadData, t.lendString(ptx))
	return Module(m), err
}

// UnloadModule undoes LoadModule.
func (t *Thread) UnloadModule(m Module) error { return t.Call(cuModuleUnload, uintptr(m)) }

// LoadKernel puts a kernel of m on the GPU now. Left to its first launch, that
// could wait for every running kernel.
func (t *Thread) LoadKernel(m Module, name string) (Kernel, error) {
	k, err := t.get(cuModuleGetFunction, uintptr(m), t.lendString(name))
	if err != nil {
		return 0, err
	}
	return Kernel(k), t.Call(cuFuncLoad, k)
}

// Launch queues a kernel that has one parameter, whose value is at arg.
func (t *Thread) Launch(k Kernel, blocks, threadsPerBlock int, s Stream, arg unsafe.Pointer) error {
	t.scratch[0] = t.lend(0, arg)
	return t.Call(cuLaunchKernel, uintptr(k), uintptr(blocks), 1, 1, uintptr(threadsPerBlock), 1, 1, 0, uintptr(s), t.at(0), 0)
}
