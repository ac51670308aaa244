package devicetest

import (
	"testing"

	"github.com/goccl/goccl/internal/device"
)

// Modes names the ways in which a Queue can work.
var Modes = []struct {
	Name    string
	Options device.QueueOptions
}{
	{"launched", device.QueueOptions{}},
	{"resident", device.QueueOptions{Resident: true}},
	{"copies", device.QueueOptions{DriverCopies: true}},
	{"resident+copies", device.QueueOptions{Resident: true, DriverCopies: true}},
}

// Run runs the suite. Each call of open opens the same physical GPU again.
func Run(t *testing.T, open func(testing.TB) Device) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, *Rig)
	}{
		{"Buffers", testBuffers},
		{"CopyLists", testCopyLists},
		{"ListMisuse", testListMisuse},
		{"Check", testCheck},
		{"ContextMemory", testContextMemory},
		{"OutlivesDevice", testOutlivesDevice},
		{"Abandon", testAbandon},
		{"AcrossProcesses", testAcrossProcesses},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, NewRig(t, open(t))) })
	}
	for _, test := range []struct {
		name string
		run  func(*testing.T, *Rig, device.QueueOptions)
	}{
		{"Tickets", testTickets},
		{"Alignments", testAlignments},
		{"LargeMoves", testLargeMoves},
		{"Fragments", testFragments},
		{"Overflow", testOverflow},
		{"TouchingPins", testTouchingPins},
		{"Recycling", testRecycling},
		{"Neighbours", testNeighbours},
		{"CloseWaits", testCloseWaits},
		{"NoAllocation", testNoAllocation},
		{"Reductions", testReductions},
		{"Folds", testFolds},
		{"Runs", testRuns},
		{"BadElements", testBadElements},
	} {
		for _, mode := range Modes {
			t.Run(test.name+"/"+mode.Name, func(t *testing.T) { test.run(t, NewRig(t, open(t)), mode.Options) })
		}
	}
}
