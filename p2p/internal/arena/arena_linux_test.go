package arena

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

func mapAll(t *testing.T, shape Shape) (members []*Arena) {
	file, err := Create(shape)
	require.NoError(t, err)
	defer file.Close()
	for self := range shape.Members {
		a, err := Map(file, shape, self, new(cpu.Seat))
		require.NoError(t, err)
		t.Cleanup(a.Close)
		members = append(members, a)
	}
	return members
}

// finish advances the members in a random order, in which some run far ahead if they can.
func finish(t *testing.T, members []*Arena, random *rand.Rand) {
	running := func(a *Arena) bool { return a.Outcome().State == Running }
	for deadline := time.Now().Add(time.Minute); slices.ContainsFunc(members, running); runtime.Gosched() {
		require.True(t, time.Now().Before(deadline), "a hang")
		for a, turns := members[random.IntN(len(members))], random.IntN(5); turns > 0; turns-- {
			a.Advance()
		}
	}
}

// cut returns b as a list of runs of whole elements: up to four, or many short ones.
func cut(b []byte, size int, random *rand.Rand) span.Span {
	var parts []span.Span
	cuts, longest := 3, len(b)
	if random.IntN(2) == 0 {
		cuts, longest = len(b)/400, 1000
	}
	for range cuts {
		n := random.IntN(min(len(b), longest)/size+1) * size
		parts, b = append(parts, span.Of(b[:n])), b[n:]
	}
	return span.Join(append(parts, span.Of(b)), nil)
}

// expected returns a member's result. Each input holds all that its member contributes.
func expected(sig call.Signature, inputs [][]byte, self int) []byte {
	share, divisor := int(sig.Count)*sig.Type.Size(), 1
	if sig.Op == elem.Avg {
		divisor = len(inputs)
	}
	parts := slices.Clone(inputs)
	for i := range parts {
		if sig.Kind == call.AllToAll || sig.Kind == call.ReduceScatter {
			parts[i] = parts[i][self*share:][:share]
		}
	}
	switch sig.Kind {
	case call.Broadcast:
		return inputs[sig.Root]
	case call.AllGather, call.AllToAll:
		return slices.Concat(parts...)
	}
	result := make([]byte, share)
	reduce.Fold(sig.Type, sig.Op, result, parts, divisor)
	return result
}

// buffers returns a member's dst and src, of which src holds its input.
func buffers(kind call.Kind, input []byte, resultSize, self int, inPlace bool) (dst, src []byte) {
	dst, src = make([]byte, resultSize), slices.Clone(input)
	switch {
	case kind == call.Broadcast || inPlace && kind == call.AllReduce:
		dst = src
	case inPlace && kind == call.ReduceScatter:
		dst = src[self*resultSize:][:resultSize]
	case inPlace && kind == call.AllGather:
		src = append(dst[self*len(input):][:0], input...)
	}
	return dst, src
}

func checkCall(t *testing.T, members []*Arena, sig call.Signature, random *rand.Rand) {
	size := sig.Type.Size()
	inputSize := int(sig.Count) * size
	if sig.Kind == call.AllToAll || sig.Kind == call.ReduceScatter {
		inputSize *= len(members)
	}
	source := rand.NewChaCha8([32]byte{byte(random.Uint32())})
	crowded := random.IntN(2) == 0
	var inputs, results, wanted [][]byte
	for range members {
		input := make([]byte, inputSize)
		_, _ = source.Read(input)
		inputs = append(inputs, input)
	}
	for self, a := range members {
		want := expected(sig, inputs, self)
		dst, src := buffers(sig.Kind, inputs[self], len(want), self, random.IntN(2) == 0)
		c := Call{Sig: sig, Dst: span.Of(dst), Src: span.Of(src), Bytes: max(len(dst), len(src)), Cold: random.IntN(2) == 0, Crowded: crowded}
		if random.IntN(3) == 0 {
			c.Dst, c.Src = cut(dst, size, random), cut(src, size, random)
		}
		if random.IntN(2) == 0 {
			a.workers.lastUse = time.Now().Add(time.Hour) // as in calls in a row, which use the workers
		}
		a.Begin(&c)
		results, wanted = append(results, dst), append(wanted, want)
	}
	finish(t, members, random)
	for self, a := range members {
		require.Equal(t, Done, a.Outcome().State)
		require.True(t, bytes.Equal(wanted[self], results[self]), "%v on member %d of %d", sig, self, len(members))
	}
}

func TestEveryCallGivesTheResultInRankOrder(t *testing.T) {
	for _, shape := range []Shape{{2, 1}, {2, 3}, {3, 2}, {5, 1}, {16, 1}} {
		members, random := mapAll(t, shape), rand.New(rand.NewPCG(1, uint64(shape.Members)))
		for _, kind := range []call.Kind{call.AllReduce, call.AllGather, call.ReduceScatter, call.AllToAll, call.Broadcast} {
			for _, nbytes := range []int{0, 16, 100, 5000, 70_000, 700_000} {
				if nbytes*shape.Members > 4<<20 {
					continue
				}
				if kind != call.AllReduce && kind != call.Broadcast {
					nbytes /= shape.Members
				}
				sig := call.Signature{Kind: kind, Type: []elem.Type{elem.F32, elem.BF16, elem.I64}[random.IntN(3)]}
				sig.Count = uint64((nbytes + random.IntN(nbytes/8+1)) / sig.Type.Size())
				if kind.Reduces() {
					sig.Op = []elem.Op{elem.Sum, elem.Avg, elem.Max}[random.IntN(3)]
				} else if kind.Rooted() {
					sig.Root = uint32(random.IntN(shape.Members))
				}
				checkCall(t, members, sig, random)
			}
		}
	}
}

func sum(data []byte) *Call {
	sig := call.Signature{Kind: call.AllReduce, Type: elem.U8, Op: elem.Sum, Count: uint64(len(data))}
	return &Call{Sig: sig, Dst: span.Of(data), Src: span.Of(data), Bytes: len(data)}
}

func TestADeclinedCallWritesNothingAndTheNextOneRuns(t *testing.T) {
	members, random := mapAll(t, Shape{3, 2}), rand.New(rand.NewPCG(1, 1))
	data := bytes.Repeat([]byte{1}, 1<<20)
	for self, a := range members {
		c := sum(data)
		c.Decline = self == 1
		a.Begin(c)
	}
	finish(t, members, random)
	for _, a := range members {
		assert.Equal(t, Declined, a.Outcome().State)
	}
	assert.Equal(t, len(data), bytes.Count(data, []byte{1}))
	checkCall(t, members, sum(data).Sig, random)
}

func TestAnotherCallIsShownToAll(t *testing.T) {
	members := mapAll(t, Shape{3, 1})
	for self, a := range members {
		a.Begin(sum(make([]byte, 4+self/2)))
	}
	finish(t, members, rand.New(rand.NewPCG(1, 1)))
	assert.Equal(t, Outcome{Mismatched, 2, 0, sum(make([]byte, 5)).Sig}, *members[0].Outcome())
	assert.Equal(t, Outcome{Mismatched, 0, 0, sum(make([]byte, 4)).Sig}, *members[2].Outcome())
}

func TestASleeperIsWokenByTheNextStamp(t *testing.T) {
	members := mapAll(t, Shape{3, 1})
	early, late, last := members[0], members[1], members[2]
	early.Begin(sum([]byte{1}))
	assert.Zero(t, early.Sleepers())
	assert.Equal(t, Set(0b110), early.Awaited())
	assert.True(t, early.Sleep())

	late.Begin(sum([]byte{1}))
	assert.Equal(t, Set(0b001), late.Sleepers())
	last.Begin(sum([]byte{1}))
	assert.Zero(t, last.Sleepers(), "it has been woken")
	assert.False(t, early.Sleep(), "all have arrived")
}

func TestALoneCallWakesWorkersOnlyIfItIsLarge(t *testing.T) {
	for nbytes, woken := range map[int]bool{worthWaking / 4: false, worthWaking: true} {
		members := mapAll(t, Shape{2, 4})
		for _, a := range members {
			a.Begin(sum(make([]byte, nbytes)))
		}
		finish(t, members, rand.New(rand.NewPCG(1, 1)))
		assert.Equal(t, woken, members[0].workers.bells != nil, "%d bytes", nbytes)
	}
}

func TestStopLetsGoOfTheBuffers(t *testing.T) {
	members := mapAll(t, Shape{2, 4})
	data := [2][]byte{make([]byte, worthWaking), make([]byte, worthWaking)}
	for self, a := range members {
		a.Begin(sum(data[self]))
	}
	for _, a := range members {
		require.True(t, a.Advance()) // which sets the workers going
	}
	members[0].Stop()
	for i := range data[0] {
		data[0][i] = 1
	}
	for members[1].workers.awake.Load() > 0 || members[0].workers.awake.Load() > 0 {
		runtime.Gosched()
	}
	members[1].Stop()
	assert.Equal(t, len(data[0]), bytes.Count(data[0], []byte{1}))
}
