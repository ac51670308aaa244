package ops

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goccl/goccl/collectives"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/mem"
)

// A form is an operation with a type and, if it reduces, an operator.
type form struct {
	Kind call.Kind
	Type mem.DType
	Op   comm.Op
}

func formsOf(kind call.Kind) (forms []form) {
	for _, t := range elem.Types() {
		if !kind.Reduces() {
			forms = append(forms, form{kind, t, 0})
			continue
		}
		for _, op := range elem.Ops() {
			if elem.Supports(t, op) {
				forms = append(forms, form{kind, t, op})
			}
		}
	}
	return forms
}

// trials draws all that a form leaves open. A share has at most maxBytes.
func (f form) trials(ranks, maxBytes int) *rapid.Generator[*trial] {
	most := maxBytes / f.Type.Size()
	counts := rapid.OneOf(
		rapid.IntRange(0, min(most, 2*period)),
		rapid.Map(rapid.IntRange(0, most/2), func(less int) int { return most - less }),
		rapid.Map(rapid.IntRange(1, 63), func(part int) int { return most*part/64 | 1 }),
	)
	manners := rapid.Custom(func(t *rapid.T) manner {
		return manner{InPlace: rapid.Bool().Draw(t, "in place"), Started: rapid.Bool().Draw(t, "started"), Skew: rapid.IntRange(0, 17).Draw(t, "skew")}
	})
	return rapid.Custom(func(t *rapid.T) *trial {
		return &trial{
			Kind: f.Kind, Type: f.Type, Op: f.Op,
			Root:    rapid.IntRange(0, ranks-1).Draw(t, "root"),
			Counts:  rapid.SliceOfN(rapid.SliceOfN(counts, ranks, ranks), ranks, ranks).Draw(t, "counts"),
			Seed:    rapid.IntRange(0, 1<<20).Draw(t, "seed"),
			Special: rapid.Bool().Draw(t, "special"),
			Ranks:   rapid.SliceOfN(manners, ranks, ranks).Draw(t, "manners"),
		}
	})
}

// plain returns a trial in which all shares have count elements.
func (f form) plain(ranks, count int) *trial {
	counts := slices.Repeat([][]int{slices.Repeat([]int{count}, ranks)}, ranks)
	return &trial{Kind: f.Kind, Type: f.Type, Op: f.Op, Root: ranks / 2, Counts: counts, Seed: count, Ranks: make([]manner, ranks)}
}

func TestEveryOperationTypeOpAndAlgorithm(t *testing.T) {
	for i, algorithm := range collectives.Algorithms("AllReduce") {
		for k, where := range []memory{onHost, onGPU} {
			s := setup{ranks: 3, memory: where, config: comm.Config{Algorithm: algorithm.String(), Transport: transports[(i+k)%2]}}
			t.Run(s.String(), func(t *testing.T) {
				j := s.join(t)
				for _, kind := range kinds {
					if !slices.Contains(collectives.Algorithms(kind.String()), algorithm) {
						continue
					}
					for n, f := range formsOf(kind) {
						tr := f.trials(s.ranks, 64*f.Type.Size()).Example(n<<8 + int(kind)<<4 + i<<1 + k)
						tr.Special = true
						_, err := j.try(tr)
						require.NoError(t, err)
					}
				}
			})
		}
	}
}

// Messages of several blocks take other ways through the engine as they grow, and runs of
// blocks wrap around unless the ranks are a power of two.
func TestMessagesOfSeveralBlocks(t *testing.T) {
	for i, algorithm := range []string{"halving", "bruck", "doubling"} {
		for k, where := range []memory{onHost, evenOnGPU} {
			s := setup{ranks: 4 + (i+k)%2, memory: where, config: comm.Config{Algorithm: algorithm, Transport: transports[k]}}
			t.Run(s.String(), func(t *testing.T) {
				j := s.join(t)
				for n, maxBytes := range []int{12, 1 << 10, 90 << 10} {
					for _, f := range []form{
						{call.AllReduce, mem.I16, comm.Avg}, {call.ReduceScatter, mem.I32, comm.Avg},
						{call.AllGather, mem.U8, 0}, {call.AllGatherV, mem.F32, 0}, {call.AllToAll, mem.U8, 0},
					} {
						_, err := j.try(f.trials(s.ranks, maxBytes).Example(n<<8 + i<<1 + k))
						require.NoError(t, err)
					}
				}
			})
		}
	}
}

// randomSetups mixes the settings so that each meets each kind of memory.
func randomSetups() (setups []setup) {
	tiny := engine.Tuning{Segment: 192}
	for _, where := range []memory{onHost, onGPU, evenOnGPU} {
		for _, s := range []setup{
			{ranks: 1},
			{ranks: 2},
			{ranks: 2, config: comm.Config{Algorithm: "ring"}, sizes: engine.Tuning{Workers: 2}},
			{ranks: 2, config: comm.Config{Transport: "tcpx"}, unnamed: true},
			{ranks: 3, config: comm.Config{Transport: "tcpx", Algorithm: "ring"}, sizes: engine.Tuning{Workers: 2}},
			{ranks: 3, config: comm.Config{Algorithm: "ring", Unpack: "copy"}, sizes: engine.Tuning{EagerLimit: -1}},
			{ranks: 4, config: comm.Config{Algorithm: "doubling"}, sizes: tiny, unnamed: true},
			{ranks: 4, config: comm.Config{Transport: "tcpx", Conns: 3, Reproducible: true}, sizes: engine.Tuning{EagerLimit: -1, Segment: 192}},
			{ranks: 5, config: comm.Config{Algorithm: "tree"}, sizes: engine.Tuning{EagerLimit: -1, Segment: 192}},
		} {
			if s.memory = where; s.ranks > 1 || where != evenOnGPU {
				setups = append(setups, s)
			}
		}
	}
	return setups
}

func TestRandomCollectives(t *testing.T) {
	for _, s := range randomSetups() {
		t.Run(s.String(), func(t *testing.T) {
			j := s.join(t)
			sizes := []int{1 << 10, 8 << 10, 100 << 10, 1300 << 10 / s.ranks}
			if s.sizes.Segment != 0 {
				sizes = []int{12 * s.sizes.Segment}
			}
			rapid.Check(t, func(t *rapid.T) {
				f := rapid.SampledFrom(formsOf(rapid.SampledFrom(kinds).Draw(t, "kind"))).Draw(t, "form")
				_, err := j.try(f.trials(s.ranks, rapid.SampledFrom(sizes).Draw(t, "bytes")).Draw(t, "trial"))
				require.NoError(t, err)
			})
		})
	}
}

// Each result is compared with oracle.Fold, which knows neither length nor offset.
func TestReproducibleIsTheRankOrderFold(t *testing.T) {
	for _, s := range []setup{
		{memory: onHost},
		{memory: onHost, config: comm.Config{Transport: "tcpx"}, sizes: engine.Tuning{Segment: 4096}},
		{memory: onGPU},
		{memory: oddOnGPU, config: comm.Config{Transport: "tcpx"}},
	} {
		s.ranks, s.config.Reproducible = 5, true
		t.Run(s.String(), func(t *testing.T) {
			j := s.join(t)
			for n, dtype := range []mem.DType{mem.F64, mem.F32, mem.F16, mem.BF16, mem.F8E4M3, mem.F8E5M2} {
				for k, kind := range []call.Kind{call.AllReduce, call.Reduce, call.ReduceScatter, call.ReduceScatterV, call.Scan, call.ExclusiveScan} {
					op := []comm.Op{comm.Sum, comm.Avg, comm.Prod}[(n+k)%3]
					_, err := j.try(form{kind, dtype, op}.trials(s.ranks, 40<<10).Example(4*n + k))
					require.NoError(t, err)
				}
			}
		})
	}
}

func TestHostAndGPUGiveTheSameBits(t *testing.T) {
	for _, algorithm := range []string{"auto", "ring"} {
		t.Run(algorithm, func(t *testing.T) {
			var want [][]byte
			for _, where := range []memory{evenOnGPU, oddOnGPU, onGPU, onHost} {
				if where == onHost && realGPU {
					continue
				}
				j := setup{ranks: 3, memory: where, unnamed: true, config: comm.Config{Algorithm: algorithm}}.join(t)
				for i, f := range []form{{call.AllReduce, mem.F32, comm.Sum}, {call.AllReduce, mem.BF16, comm.Avg}} {
					results, err := j.try(f.plain(3, 100_003))
					require.NoError(t, err)
					want = append(want, results[0])
					require.NoError(t, differ(results[0], want[i]), where)
				}
			}
		})
	}
}
