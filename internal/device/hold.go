package device

// A Hold is a kernel on one of the program's streams, which stands there for a call. Each
// time that the stream reaches it, it reports its arrival and stays until it is released.
// Meanwhile it does the work of its Queue.
//
// That is what makes it safe to keep a stream waiting. The program may be in a driver call,
// such as cudaFree, that waits for the stream and holds up every launch. Work that needed a
// launch would then never be done.
type Hold uint16

// MaxHolds bounds the Holds of one Queue. They are numbered from 1.
const MaxHolds = 1<<15 - 1

// Holder is the part of a Queue that QueueOptions.Holds turns on. No method calls the driver.
type Holder interface {
	// Reserve returns a Hold for Context.Launch, or 0 if all are taken. From then until
	// the last is forgotten, Holds do all new work.
	Reserve() Hold
	// Settled reports whether the work from before Reserve is over, so that Poll no longer
	// launches anything. Only then may a Hold be launched.
	Settled() bool
	// Holding reports whether Poll has Holds to look after.
	Holding() bool
	// Arrival returns the next Hold that Poll has seen arrive, or 0.
	Arrival() Hold
	// Release lets the stream go on past a Hold that has arrived.
	Release(Hold)
	// Dropped reports whether every graph that had captured a Hold is gone.
	Dropped(Hold) bool
	// Forget releases a Hold for good, even one that is yet to arrive.
	Forget(Hold, Placement)
}

// Placement says where a Hold has been put.
type Placement uint8

// The placements.
const (
	Nowhere  Placement = iota // it was not launched
	OnStream                  // it arrives once
	InGraph                   // it arrives at each replay
)

// A Launch puts a Hold on a stream.
type Launch struct {
	Queue  Queue
	Hold   Hold
	Stream uintptr
	// Captured says that Context.Capture has found the Stream in a capture.
	Captured bool
	// After is what the stream waits for first. Under capture, they are of the same capture.
	After []Event
}
