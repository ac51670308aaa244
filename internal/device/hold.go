package device

// A Hold is a kernel on the program's streams, which stands there for calls. Each time that a
// stream reaches it, it reports its arrival and stays until it is released. That is one turn.
// Meanwhile it does the work of its Queue.
//
// That is what makes it safe to keep a stream waiting. The program may be in a driver call,
// such as cudaFree, that waits for the stream and holds up every launch. Work that needed a
// launch would then never be done.
//
// No method calls the driver.
type Hold interface {
	// Release ends the earliest turn that is not yet released. In a graph, that turn must have
	// arrived. On streams it need not even be launched, and is then no longer reported.
	Release()
	// Dropped reports whether every graph that had captured the Hold is gone.
	Dropped() bool
	// Forget releases all turns for good. No launch may be under way, or follow.
	Forget()
}

// MaxHolds bounds the Holds of one Queue.
const MaxHolds = 1<<15 - 1

// Holder is the part of a Queue that QueueOptions.Holds turns on. No method calls the driver.
type Holder interface {
	// Reserve returns a Hold for Context.Launch, or nil if all are taken. From then until
	// the last is forgotten, Holds do all new work.
	Reserve(Placement) Hold
	// Settled reports whether the work from before Reserve is over, so that Poll no longer
	// launches anything. Only then may a Hold be launched.
	Settled() bool
	// Holding reports whether Poll has Holds to look after.
	Holding() bool
	// Arrival returns the next Hold that Poll has seen arrive, or nil.
	Arrival() Hold
}

// Placement says where a Hold goes.
type Placement uint8

// The placements.
const (
	// OnStreams is for one goroutine at a time to launch, as often as it likes. Each launch is
	// a turn, and waits for the one before it, whatever their streams.
	OnStreams Placement = iota
	// InGraph is launched once, on a stream that is being captured. Each replay is a turn.
	InGraph
)

// A Launch puts a Hold on a stream.
type Launch struct {
	Hold   Hold
	Stream uintptr
	// After is what the stream waits for first. Under capture, they are of the same capture.
	After []Event
}
