// Package driver binds the part of the CUDA driver API that goccl uses. It loads
// the driver at run time, with or without cgo. Successful calls do not allocate.
package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"
)

// A Function is an entry point of the driver.
type Function struct {
	name string
	addr uintptr
}

var functions []*Function

// Declare names an entry point. It is for package-level variables, since the
// driver's functions are all looked up when it is loaded.
func Declare(name string) *Function {
	f := &Function{name: name}
	functions = append(functions, f)
	return f
}

var (
	cuInit           = Declare("cuInit")
	cuGetErrorString = Declare("cuGetErrorString")
	cuCtxPushCurrent = Declare("cuCtxPushCurrent_v2")
	cuCtxPopCurrent  = Declare("cuCtxPopCurrent_v2")

	cuThreadExchangeStreamCaptureMode = Declare("cuThreadExchangeStreamCaptureMode")
)

// load comes before every other call.
var load = sync.OnceValue(func() error {
	if err := resolve(); err != nil {
		return err
	}
	t := newThread()
	defer t.recycle()
	return t.Call(cuInit, 0)
})

// A Code is a CUresult other than success.
type Code uint32

// The Codes that callers tell apart.
const (
	ErrOutOfMemory   Code = 2
	ErrInvalidHandle Code = 400

	errNotInitialized     Code = 3
	errNotReady           Code = 600
	errPeerAlreadyEnabled Code = 704
	errCaptureInvalidated Code = 901
	errImplicitCapture    Code = 906
)

func (c Code) Error() string {
	t := newThread()
	defer t.recycle()
	text := "unknown error"
	if t.status(cuGetErrorString, uintptr(c), t.out(0)) == 0 {
		text = goString(t.pointer(0))
	}
	return fmt.Sprintf("%s (CUDA error %d)", text, uint32(c))
}

func goString(p unsafe.Pointer) string {
	n := 0
	for *(*byte)(unsafe.Add(p, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(p), n))
}

// arguments has room for those of any Function.
type arguments [14]uintptr

// A Thread is a goroutine's turn at calling the driver. It lives on the heap,
// where Go does not move it, and holds all that the driver gets pointers to.
type Thread struct {
	args    arguments
	scratch [16]uintptr
	wordOps [3]WordOp
	node    kernelNode
	// lent keeps a caller's memory alive, and off the stack, during a call.
	lent [2]unsafe.Pointer
	// captureMode is the thread's own CUstreamCaptureMode, while it is relaxed.
	captureMode uint32
}

var threads = sync.Pool{New: func() any { return new(Thread) }}

func newThread() *Thread { return threads.Get().(*Thread) }

func (t *Thread) recycle() {
	clear(t.lent[:])
	threads.Put(t)
}

// relax keeps the goroutine on its thread until restore, and exempts the thread from
// the rules of graph capture. Otherwise, while any thread captures in the default mode,
// calls such as allocating, pinning and querying an event fail and ruin the capture.
func relax() *Thread {
	const relaxed = 2
	runtime.LockOSThread()
	t := newThread()
	t.captureMode = relaxed
	t.swapCaptureMode()
	return t
}

func (t *Thread) restore() {
	t.swapCaptureMode()
	t.recycle()
	runtime.UnlockOSThread()
}

func (t *Thread) swapCaptureMode() {
	// It fails only without a working driver, which the next call reports.
	_ = t.status(cuThreadExchangeStreamCaptureMode, uintptr(unsafe.Pointer(&t.captureMode)))
}

// Enter makes c current until Leave, and keeps the goroutine on its thread.
func (c Context) Enter() (*Thread, error) {
	t := relax()
	if err := t.Call(cuCtxPushCurrent, uintptr(c)); err != nil {
		t.restore()
		return nil, err
	}
	return t, nil
}

// Leave gives the thread its earlier context and capture mode back.
func (t *Thread) Leave() {
	t.pop()
	t.restore()
}

// Do runs f between Enter and Leave.
func (c Context) Do(f func(*Thread) error) error {
	t, err := c.Enter()
	if err != nil {
		return err
	}
	defer t.Leave()
	return f(t)
}

// DoOnStreams is Do for an f that only queues work on streams or asks about them. A capture
// allows that, so the thread keeps its mode, which saves two calls.
func (c Context) DoOnStreams(f func(*Thread) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	t := newThread()
	defer t.recycle()
	// A thread that launches the program's kernels has c current already.
	if current, _ := t.get(cuCtxGetCurrent); Context(current) != c { // it is zero after an error
		if err := t.Call(cuCtxPushCurrent, uintptr(c)); err != nil {
			return err
		}
		defer t.pop()
	}
	return f(t)
}

func (t *Thread) pop() {
	_ = t.status(cuCtxPopCurrent, t.out(0)) // cannot fail after a push
}

// Call calls f, which takes only integers and addresses outside Go's memory.
func (t *Thread) Call(f *Function, args ...uintptr) error {
	return f.wrap(t.status(f, args...))
}

func (f *Function) wrap(c Code) error {
	if c == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", f.name, c)
}

func (t *Thread) status(f *Function, args ...uintptr) Code {
	return Code(invoke(f.addr, &t.args, copy(t.args[:], args)))
}

// ready calls a query whose answer may be "not yet".
func (t *Thread) ready(f *Function, handle uintptr) (bool, error) {
	c := t.status(f, handle)
	if c == errNotReady {
		return false, nil
	}
	return c == 0, f.wrap(c)
}

// get calls a function that returns its result through its first argument.
func (t *Thread) get(f *Function, args ...uintptr) (uintptr, error) {
	t.args[0] = t.out(0)
	n := 1 + copy(t.args[1:], args)
	err := f.wrap(Code(invoke(f.addr, &t.args, n)))
	return t.scratch[0], err
}

// out clears scratch word i and returns its address.
func (t *Thread) out(i int) uintptr {
	t.scratch[i] = 0
	return t.at(i)
}

func (t *Thread) at(i int) uintptr { return uintptr(unsafe.Pointer(&t.scratch[i])) }

// pointer returns a scratch word that holds an address outside Go's memory.
func (t *Thread) pointer(i int) unsafe.Pointer {
	return *(*unsafe.Pointer)(unsafe.Pointer(&t.scratch[i]))
}

func (t *Thread) scratchBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&t.scratch)), unsafe.Sizeof(t.scratch))
}

// lend returns p as an argument that stays valid until the slot is used again.
func (t *Thread) lend(slot int, p unsafe.Pointer) uintptr {
	t.lent[slot] = p
	return uintptr(p)
}

func (t *Thread) lendString(s string) uintptr {
	return t.lend(0, unsafe.Pointer(&append([]byte(s), 0)[0]))
}

func ignoring(err error, c Code) error {
	if errors.Is(err, c) {
		return nil
	}
	return err
}
