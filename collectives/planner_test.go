package collectives

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/engine"
)

// eachChoice calls f for every collective at several sizes, in many kinds of job.
func eachChoice(force Algorithm, reproducible bool, f func(m *model, kind call.Kind, nbytes int)) {
	for _, hosts := range [][][]int{{{0}}, {{0, 1}}, {{0, 1, 2, 3, 4}}, {{0}, {1}, {2}}, {{0, 2}, {1, 3}}} {
		for flags := range 4 {
			m := newModel(Facts{Hosts: hosts, Sockets: flags&1 != 0, GPUs: flags&2 != 0, Force: force, Reproducible: reproducible})
			for _, op := range opNames() {
				for _, nbytes := range []int{0, 8, 64 << 10, 64 << 20, 1 << 40} {
					f(&m, kindOf(op), nbytes)
				}
			}
		}
	}
}

func chosen(m *model, kind call.Kind, nbytes int) Algorithm {
	algorithm, _ := m.choose(kind, nbytes)
	return algorithm
}

func TestChoiceHonoursForce(t *testing.T) {
	for force := range Algorithm(len(algorithmNames)) {
		eachChoice(force, false, func(m *model, kind call.Kind, nbytes int) {
			want := force
			if how := methodOf(kind, force); how == nil || how.limit > 0 && nbytes > how.limit {
				auto := *m
				auto.Force = Auto
				want = chosen(&auto, kind, nbytes)
				require.NotNil(t, methodOf(kind, want))
			}
			require.Equal(t, want, chosen(m, kind, nbytes))
		})
	}
}

func TestReproducibleReductionsAreInRankOrder(t *testing.T) {
	eachChoice(Auto, true, func(m *model, kind call.Kind, nbytes int) {
		if kind.Reduces() {
			require.Contains(t, []Algorithm{Direct, OneShot}, chosen(m, kind, nbytes))
		}
	})
}

// In AllToAllV each rank knows only its own sizes, and in any call only its own workers.
func TestRanksCutTheSameSegmentsWithinTheScratchBound(t *testing.T) {
	eachChoice(Auto, false, func(m *model, kind call.Kind, nbytes int) {
		type cut struct {
			algorithm string
			segment   int
		}
		cuts, bound := make(map[cut]bool), hostScratch
		if m.GPUs {
			bound = gpuScratch
		}
		for rank := range m.size() {
			if kind == call.AllToAllV {
				nbytes /= 100
			}
			p := NewPlanner(m.Facts, engine.Seat{Rank: rank, Workers: 4 * rank})
			s := p.Schedule(&engine.Call{Sig: call.Signature{Kind: kind}, Bytes: nbytes})
			require.Zero(t, s.Segment%engine.BlockAlign)
			require.LessOrEqual(t, max(s.Window, s.TurnWindow)*s.Slots*min(s.Segment, nbytes/s.Blocks), bound)
			cuts[cut{p.Algorithm(kind, nbytes), s.Segment}] = true
		}
		require.Len(t, cuts, 1)
	})
}

func TestASizeClassIsPlannedForItsLargestSize(t *testing.T) {
	for nbytes := 1; nbytes < math.MaxInt/4; nbytes += nbytes/23 + 1 {
		planned := plannedSize(nbytes)
		require.Equal(t, sizeClass(nbytes), sizeClass(planned))
		require.Equal(t, sizeClass(nbytes)+1, sizeClass(planned+1))
		require.LessOrEqual(t, planned, nbytes+nbytes/4)
	}
	require.Less(t, sizeClass(math.MaxInt), sizeClasses)
}

// trainingStep has hundreds of sizes, every root, and several kinds.
func trainingStep(ranks int) (calls []*engine.Call) {
	kinds := []call.Kind{call.AllReduce, call.Broadcast, call.ReduceScatter, call.Reduce, call.AllGather}
	for i := range 600 {
		sig := call.Signature{Kind: kinds[i%len(kinds)], Root: uint32(i % ranks)}
		if sig.Kind.Reduces() {
			sig.Op = []elem.Op{elem.Sum, elem.Avg}[i%2]
		}
		calls = append(calls, &engine.Call{Sig: sig, Bytes: (i%7 + 1) << (i % 23), InPlace: i%3 == 0})
	}
	return calls
}

func TestAlternatingCallsGetTheirOwnSchedulesWithoutAllocating(t *testing.T) {
	facts, seat := Facts{Hosts: together(7)}, engine.Seat{Rank: 3}
	p, calls := NewPlanner(facts, seat), trainingStep(7)
	for _, c := range calls {
		require.Equal(t, NewPlanner(facts, seat).Schedule(c), p.Schedule(c))
	}
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for _, c := range calls {
			p.Schedule(c)
		}
	}))
}

func TestAFullStoreDropsOnlyWhatItMust(t *testing.T) {
	p := NewPlanner(Facts{Hosts: together(2)}, engine.Seat{}).(*planner)
	schedule := &engine.Schedule{Steps: make([]engine.Step, maxKeptSteps/64)}
	for root := range int32(200) {
		p.keep(shape{root: root}, schedule)
		require.Len(t, p.kept, min(int(root)+1, 64))
		require.Contains(t, p.kept, shape{root: root})
	}
}

func BenchmarkPlanner(b *testing.B) {
	step := trainingStep(16)
	for name, calls := range map[string][]*engine.Call{"same call": step[:1], "training step": step[:512]} {
		b.Run(name, func(b *testing.B) {
			p := NewPlanner(Facts{Hosts: together(16)}, engine.Seat{})
			for i := 0; b.Loop(); i++ {
				c := calls[i&(len(calls)-1)]
				p.Schedule(c)
			}
		})
	}
}

func TestOneHostsCallsAskForAnArenaAndReduceInRankOrder(t *testing.T) {
	stripes := func(f Facts, kind call.Kind, nbytes int) int {
		p := NewPlanner(f, engine.Seat{})
		s := p.Schedule(&engine.Call{Sig: call.Signature{Kind: kind}, Bytes: nbytes})
		if s.Stripes > 0 && kind.Reduces() {
			require.Contains(t, []string{"direct", "oneshot"}, p.Algorithm(kind, nbytes))
		}
		return s.Stripes
	}
	for _, nbytes := range []int{8, 64 << 10, 64 << 20} {
		require.Equal(t, 1, stripes(Facts{Hosts: together(16)}, call.AllReduce, nbytes))
		require.Equal(t, 4, stripes(Facts{Hosts: together(5), Cores: 4}, call.ReduceScatter, nbytes))
		for _, f := range []Facts{
			{Hosts: together(4), Sockets: true}, {Hosts: together(4), GPUs: true}, {Hosts: together(4), Force: Ring},
			{Hosts: [][]int{{0, 1}, {2, 3}}}, {Hosts: together(2)}, {Hosts: together(65)}, {Hosts: together(16), Cores: 0.25},
		} {
			require.Zero(t, stripes(f, call.AllReduce, nbytes), "%+v", f)
		}
	}
	for nbytes, want := range map[int]int{8: 4, 16 << 10: 4, 64 << 10: 0, 128 << 10: 4, 64 << 20: 4} {
		require.Equal(t, want, stripes(Facts{Hosts: together(4), Cores: 4}, call.ReduceScatter, nbytes), "%d bytes", nbytes)
	}
	require.Zero(t, stripes(Facts{Hosts: together(4)}, call.AllToAll, 64<<10), "a few ranks are sooner done in messages")
	require.Zero(t, stripes(Facts{Hosts: together(4)}, call.Broadcast, 1<<10), "the root of a small one must not wait")
}
