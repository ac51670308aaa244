package p2p

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

func decodeAll(part []byte) (extents []Extent, err error) {
	for g := new(extentGroup); len(part) > 0; {
		if part, err = g.decode(part, extents == nil); err != nil {
			return extents, err
		}
		for _, offset := range g.offsets {
			extents = append(extents, Extent{g.region, offset, g.count})
		}
	}
	return extents, nil
}

func decodeList(t *testing.T, list *extentList) []Extent {
	t.Helper()
	extents := []Extent{}
	for i := range list.starts {
		require.LessOrEqual(t, len(list.part(i)), maxPart)
		part, err := decodeAll(list.part(i))
		require.NoError(t, err)
		extents = append(extents, part...)
	}
	return extents
}

func handleOf(n int) Handle { return Handle{[handleSize]byte{byte(n)}} }

func TestExtentsAreMergedAndCutIntoParts(t *testing.T) {
	const pages, page = 8000, 16 << 10
	var extents, want []Extent
	for i, at := range rand.New(rand.NewPCG(1, 1)).Perm(pages) {
		x := Extent{handleOf(i / 1000), 2 * at * page, page}
		want = append(want, x)
		extents = append(extents, Extent{x.Region, x.Offset, 1}, Extent{x.Region, x.Offset + 1, page - 1})
	}
	var list extentList
	require.NoError(t, list.encode(extents, pages*page))
	assert.Less(t, len(list.encoded), (wordSize+1)*pages)
	assert.Greater(t, len(list.starts), 1)
	assert.Equal(t, want, decodeList(t, &list))
	assert.Zero(t, testing.AllocsPerRun(1, func() { _ = list.encode(extents, pages*page) }))
}

func TestExtentsOfAnyRegionsAndCountsArriveAsTheyAre(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	var list extentList
	for range 20 {
		extents, total := make([]Extent, rng.IntN(10_000)), 0
		regions, counts := 1+rng.IntN(3), 1+rng.IntN(3)
		for i := range extents {
			extents[i] = Extent{handleOf(rng.IntN(regions)), i * 10, rng.IntN(counts)}
			total += extents[i].Count
		}
		require.NoError(t, list.encode(extents, total))
		require.Equal(t, extents, decodeList(t, &list))
		require.Equal(t, len(extents), list.length)
	}
}

func TestOverlapsAreFoundAsByComparingAllPairs(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	var finder overlapFinder
	var seen [2]int
	for trial := range 2000 {
		unit := []int{1, 3, 64, 1<<40 + 1}[trial%4] // the last is too sparse for a bitmap
		extents := make([]Extent, 2+rng.IntN(5))
		want := 0
		for i := range extents {
			x := Extent{handleOf(rng.IntN(2)), rng.IntN(300) * unit, rng.IntN(100) >> rng.IntN(7) * unit}
			for _, y := range extents[:i] {
				if x.Region == y.Region && max(x.Offset, y.Offset) < min(x.Offset+x.Count, y.Offset+y.Count) {
					want = 1
				}
			}
			extents[i] = x
		}
		_, found := finder.find(extents)
		require.Equal(t, want == 1, found, "%v", extents)
		seen[want]++
	}
	assert.Greater(t, min(seen[0], seen[1]), 100)
}

func FuzzExtents(f *testing.F) {
	var list extentList
	require.NoError(f, list.encode([]Extent{{handleOf(1), math.MaxInt - 5, 5}, {handleOf(1), 0, 0}, {handleOf(2), 7, 300}}, 305))
	for cut := range len(list.encoded) + 1 {
		f.Add(list.encoded[:cut])
	}
	f.Fuzz(func(t *testing.T, part []byte) {
		extents, _ := decodeAll(part)
		require.LessOrEqual(t, len(extents), len(part)/wordSize)
		for _, x := range extents {
			require.True(t, x.Offset >= 0 && x.Count >= 0 && x.Offset+x.Count >= 0, "%v", x)
		}
	})
}

// BenchmarkExtents times what comes before the first byte of a transfer of scattered pages.
func BenchmarkExtents(b *testing.B) {
	const pages, page = 81920, 1 << 10
	region := &Region{handle: handleOf(1), access: Readable, count: pages * page}
	region.buf = span.View{Span: span.Span{Addr: 1 << 40, Len: pages * page}, Type: elem.U8}
	var extents []Extent
	for _, at := range rand.New(rand.NewPCG(1, 1)).Perm(pages) {
		extents = append(extents, Extent{region.handle, at * page, page})
	}
	var list extentList
	var overlaps overlapFinder
	s := &service{
		pair:   &pair{ch: &channel{e: &localEngine{regions: map[Handle]*Region{region.handle: region}}}},
		header: link.Header{Kind: frameRead, Size: pages * page, Sig: call.Signature{Type: elem.U8}},
	}
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				f()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*pages), "ns/extent")
		})
	}
	run("encode", func() { require.NoError(b, list.encode(extents, pages*page)) })
	run("overlaps", func() { overlaps.find(extents) })
	run("check", func() {
		for i := range list.starts {
			require.NoError(b, s.addPart(list.part(i)))
		}
		require.Equal(b, pages*page, s.memory.Len())
		s.letGo()
		s.memory.Reset()
		s.extents = 0
	})
}
