package p2p

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
)

// A fragmenter plays a devmem link to an engine that runs nothing but its GPU.
type fragmenter struct {
	t    *rapid.T
	gpu  *fakegpu.GPU
	peer *peer
	held []heldFragment
}

type heldFragment struct {
	page   mem.Buffer
	ticket device.Ticket
}

func (f *fragmenter) upload(data []byte) mem.Buffer {
	b, err := f.gpu.Alloc(mem.U8, len(data))
	require.NoError(f.t, err)
	require.NoError(f.t, f.gpu.Copy(b, mem.Of(data)))
	return b
}

// poll frees each fragment as soon as its Ticket allows, so that a later read faults.
func (f *fragmenter) poll() {
	e := f.peer.e
	e.pollGPU()
	require.NoError(f.t, e.gpu.Err())
	f.held = slices.DeleteFunc(f.held, func(h heldFragment) bool {
		done := e.gpu.Done(h.ticket)
		if done {
			require.NoError(f.t, f.gpu.Free(h.page))
		}
		return done
	})
}

// chunk delivers data in ragged fragments, and returns how much counts as stored:
// less than all if the connection dies.
func (f *fragmenter) chunk(r *request, offset int, data []byte) int {
	landing, err := f.peer.Land(r.transfer, offset, len(data), link.AsFragments)
	for ; landing == nil && err == nil; f.poll() {
		landing, err = f.peer.Land(r.transfer, offset, len(data), link.AsFragments)
	}
	require.NoError(f.t, err)
	arrives, stored := len(data), len(data)
	if rapid.IntRange(0, 3).Draw(f.t, "dies") == 3 {
		arrives = rapid.IntRange(0, len(data)-1).Draw(f.t, "arrives")
		stored = arrives - arrives%link.ChunkAlign
	}
	for at := 0; at < arrives; {
		part := data[at:][:rapid.IntRange(1, min(arrives-at, 40)).Draw(f.t, "fragment")]
		if skew := rapid.IntRange(-3, 8).Draw(f.t, "skew"); skew < 0 {
			landing.Write(at, part)
		} else {
			page := f.upload(append(make([]byte, skew), part...))
			require.NoError(f.t, f.gpu.ExposeToNIC(spanOf(page).Addr))
			f.held = append(f.held, heldFragment{page, landing.Unpack(at, spanOf(page).Sub(skew, len(part)))})
		}
		if at += len(part); rapid.Bool().Draw(f.t, "poll") {
			f.poll()
		}
	}
	landing.Done(stored)
	return stored
}

func spanOf(b mem.Buffer) span.Span { return span.Opaque(b).View().Span }

func TestLandingTakesRaggedFragments(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	for name, test := range map[string]struct{ onGPU, reduced bool }{
		"GPU": {true, false}, "GPU, reduced": {true, true}, "host": {false, false}, "host, reduced": {false, true},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) { checkLanding(t, test.onGPU, test.reduced) }))
	}
}

func checkLanding(t *rapid.T, onGPU, reduced bool) {
	seed := rapid.Uint64().Draw(t, "seed")
	gpu := fakegpu.NewOther()
	defer gpu.Close()
	gpu.Seed(seed)
	stager, err := stage.New(gpu, stage.Options{Queue: device.QueueOptions{Resident: true}, PinnedBytes: 2 * stage.OutSlot, NUMA: -1})
	require.NoError(t, err)
	defer stager.Close()
	e := &localEngine{gpu: stager}
	f := &fragmenter{t: t, gpu: gpu, peer: &peer{e: e}}

	var before, message, want []byte
	random := rand.New(rand.NewPCG(seed, 0))
	for range rapid.IntRange(1, 75).Draw(t, "elements") {
		old, sent := random.Uint32(), random.Uint32()
		before, message = binary.NativeEndian.AppendUint32(before, old), binary.NativeEndian.AppendUint32(message, sent)
		if reduced {
			sent += old
		}
		want = binary.NativeEndian.AppendUint32(want, sent)
	}
	buffer := mem.Of(before)
	if onGPU {
		buffer = f.upload(before)
	}
	r := &request{
		Target: stage.Target{Buf: spanOf(buffer), Type: elem.U32, Op: elem.Sum},
		run:    &run{ch: &channel{e: e}}, port: &port{peer: f.peer}, size: len(message),
	}
	if reduced { // in place, so that a byte applied twice shows
		r.With = r.Buf
	}
	e.transfers.add(r)

	for offset := 0; offset < len(message); {
		end := min(offset+link.ChunkAlign*rapid.IntRange(1, 20).Draw(t, "chunk"), len(message))
		offset += f.chunk(r, offset, message[offset:end])
	}
	for polls := 0; e.finished.Len() == 0; polls++ {
		require.Less(t, polls, 100, "the receive does not finish")
		f.poll()
	}
	got := make([]byte, len(want))
	require.NoError(t, gpu.Copy(mem.Of(got), buffer))
	require.Equal(t, want, got)

	// From here on, nothing may touch the buffer or the request.
	if onGPU {
		require.NoError(t, gpu.Free(buffer))
	}
	for e.gpuBusy() {
		f.poll()
	}
	require.Equal(t, 1, e.finished.Len(), "times that the receive finished")
	require.Empty(t, f.peer.landings)
}
