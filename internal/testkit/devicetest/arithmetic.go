package devicetest

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/testkit/oracle"
)

// EachReduction calls f for every type and every op that it supports.
func EachReduction(f func(elem.Type, elem.Op)) {
	for _, t := range elem.Types() {
		for _, op := range elem.Ops() {
			if elem.Supports(t, op) {
				f(t, op)
			}
		}
	}
}

// Pairs returns two arrays in which every element of values meets every other.
func Pairs(t elem.Type, values []byte) (a, b []byte) {
	for x := range slices.Chunk(values, t.Size()) {
		a = append(a, slices.Repeat(x, len(values)/t.Size())...)
		b = append(b, values...)
	}
	return a, b
}

// cut calls f on consecutive ranges of whole elements that cover nbytes. Some
// are too short for a vector, and some long enough to be split.
func (r *Rig) cut(t elem.Type, nbytes int, f func(at, n int)) {
	for at := 0; at < nbytes; {
		longest := []int{40, 600, 6000}[r.Rand.IntN(3)]
		n := min((1+r.Rand.IntN(longest/t.Size()))*t.Size(), nbytes-at)
		f(at, n)
		at += n
	}
}

// skewed puts contents in m, at a random multiple of align within a vector.
func (r *Rig) skewed(m Memory, align int, contents []byte) (offset int) {
	r.tb.Helper()
	offset = r.Rand.IntN(16/align) * align
	m.Write(append(make([]byte, offset), contents...))
	return offset
}

func testReductions(_ *testing.T, r *Rig, opts device.QueueOptions) {
	const room = 16 << 10
	q := r.Queue(opts)
	src, with, dst := r.Pinned(r.Bytes(room)), r.GPU(r.Bytes(room)), r.GPU(r.Bytes(room))
	EachReduction(func(typ elem.Type, op elem.Op) {
		a, b := Pairs(typ, oracle.Edges(typ))
		a, b = append(a, oracle.Random(typ, 300, r.Rand, true)...), append(b, oracle.Random(typ, 300, r.Rand, true)...)
		want := oracle.Combine(typ, op, a, b)
		reduce := func(dst, with, src uintptr) {
			r.cut(typ, len(a), func(at, n int) {
				i := uintptr(at)
				q.Move(device.Move{Dst: dst + i, With: with + i, Src: src + i, Len: n, Type: typ, Op: op})
			})
			r.Finish(q)
		}

		dst.Write(a)
		src.Write(b)
		reduce(dst.Addr, dst.Addr, src.Addr)
		dst.Expect(want, typ, op, "in place")

		around := r.Bytes(len(a) + 64)
		dst.Write(around)
		offset := r.Rand.IntN(16) * typ.Size() % 32
		reduce(dst.At(offset), with.At(r.skewed(with, typ.Size(), a)), src.At(r.skewed(src, 1, b)))
		copy(around[offset:], want)
		dst.Expect(around, typ, op, "skewed")
	})
}

func testFolds(_ *testing.T, r *Rig, opts device.QueueOptions) {
	const stride = 1024 // between sources, each of which starts somewhere in its first vector
	q := r.Queue(opts)
	arena := r.GPU(r.Bytes(36 * stride))
	check := func(typ elem.Type, op elem.Op, sources, divisor int) {
		nbytes := (40 + r.Rand.IntN(min(100, 900/typ.Size()-40))) * typ.Size()
		image := r.Bytes((sources + 1) * stride)
		offsets, inputs := make([]int, sources+1), make([][]byte, sources)
		skews := 1 + r.Rand.IntN(2)*(16/typ.Size()-1)
		for i := range offsets {
			offsets[i] = i*stride + r.Rand.IntN(skews)*typ.Size()
		}
		for i := range inputs {
			// Among many special values a NaN would hide every result.
			inputs[i] = oracle.Random(typ, nbytes/typ.Size(), r.Rand, i < 3)
			copy(image[offsets[i]:], inputs[i])
		}
		arena.Write(image)
		dst := offsets[r.Rand.IntN(len(offsets))] // a source, or the spare place
		srcs := make([]uintptr, sources)
		r.cut(typ, nbytes, func(at, n int) {
			for i := range srcs {
				srcs[i] = arena.At(offsets[i] + at)
			}
			q.Fold(device.Fold{Dst: arena.At(dst + at), Srcs: srcs, Len: n, Type: typ, Op: op, Divisor: divisor})
		})
		clear(srcs)
		r.Finish(q)
		copy(image[dst:], oracle.Fold(typ, op, inputs, divisor))
		arena.Expect(image, typ, op, sources, "sources, divisor", divisor)
	}
	EachReduction(func(typ elem.Type, op elem.Op) {
		check(typ, op, 2+r.Rand.IntN(4), 0)
		if op == elem.Avg {
			check(typ, op, 1, 1)
			check(typ, op, 35, 35)
			for _, divisor := range []int{2, 3, 128, 300, 1<<16 + 1, 1<<32 + 1} {
				check(typ, op, 1+r.Rand.IntN(3), divisor)
			}
		}
	})
}

func testBadElements(t *testing.T, r *Rig, opts device.QueueOptions) {
	m := r.GPU(r.Bytes(256))
	for name, move := range map[string]device.Move{
		"an op that the type lacks": {Dst: m.Addr, With: m.Addr, Len: 8, Op: elem.Xor},
		"part of an element":        {Dst: m.Addr, With: m.Addr, Len: 7, Op: elem.Sum},
		"a misaligned Dst":          {Dst: m.At(65), With: m.Addr, Len: 8, Op: elem.Sum},
		"a misaligned With":         {Dst: m.Addr, With: m.At(65), Len: 8, Op: elem.Sum},
	} {
		q := r.Queue(opts)
		move.Src, move.Type = m.At(128), elem.F32
		require.Error(t, Await(q, q.Move(move)), name)
		_, err := q.Poll()
		require.Error(t, err, "the error stays")
	}
}

// testRuns computes ((a + b) + a) / 2 / 3 in three steps, each of which is one call for all its Runs.
func testRuns(_ *testing.T, r *Rig, opts device.QueueOptions) {
	const typ, count = elem.F32, 40_000
	q := r.Queue(opts)
	x, y := oracle.Random(typ, count, r.Rand, false), oracle.Random(typ, count, r.Rand, false)
	for _, whole := range []int{0, len(x)} {
		a, b, sum, mean := r.GPU(x), r.Pinned(y), r.GPU(x), r.GPU(y)
		var moves, folds []device.Run
		var pairs, own []uintptr
		r.cut(typ, len(x), func(at, n int) {
			moves = append(moves, device.Run{Dst: sum.At(at), Src: b.At(at), With: a.At(at), Len: n})
			folds = append(folds, device.Run{Dst: mean.At(at), Len: n})
			pairs, own = append(pairs, sum.At(at), a.At(at)), append(own, mean.At(at))
		})
		require.NoError(r.tb, Await(q, q.Moves(device.Move{Type: typ, Op: elem.Sum, Whole: whole}, moves)))
		want := oracle.Combine(typ, elem.Sum, x, y)
		sum.Expect(want)
		require.NoError(r.tb, Await(q, q.Folds(device.Fold{Srcs: pairs, Type: typ, Op: elem.Avg, Divisor: 2, Whole: whole}, folds)))
		require.NoError(r.tb, Await(q, q.Folds(device.Fold{Srcs: own, Type: typ, Op: elem.Avg, Divisor: 3, Whole: whole}, folds)))
		mean.Expect(oracle.Fold(typ, elem.Avg, [][]byte{oracle.Fold(typ, elem.Avg, [][]byte{want, x}, 2)}, 3))
	}
}
