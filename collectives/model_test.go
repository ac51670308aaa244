package collectives

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
)

func spread(hosts, ranksEach int) [][]int {
	return place(hosts*ranksEach, func(rank int) int { return rank / ranksEach })
}

func TestEachFactCanChangeTheChoice(t *testing.T) {
	for fact, c := range map[string]struct {
		kind          call.Kind
		nbytes        int
		before, after Facts
		from, to      Algorithm
	}{
		"ranks outnumber cores": {
			call.AllReduce, 64, Facts{Hosts: together(16), Sockets: true}, Facts{Hosts: together(16), Sockets: true, Cores: 0.125}, Doubling, Binary,
		},
		"a larger cache": {
			call.AllGather, 1 << 20, Facts{Hosts: together(8), Sockets: true}, Facts{Hosts: together(8), Sockets: true, Cache: 2 << 20}, Ring, Doubling,
		},
		"spare cores": {call.Reduce, 64 << 10, Facts{Hosts: together(4)}, Facts{Hosts: together(4), Cores: 4}, Ring, Tree},
		"workers for sockets": {
			call.Reduce, 1 << 20, Facts{Hosts: together(4), Sockets: true}, Facts{Hosts: together(4), Sockets: true, Cores: 4}, Ring, Tree,
		},
		"faster NICs": {
			call.AllToAll, 64 << 10, Facts{Hosts: spread(16, 1), Gbps: 1}, Facts{Hosts: spread(16, 1), Gbps: 400}, Direct, Bruck,
		},
		"ranks that share hosts": {call.AllReduce, 16 << 20, Facts{Hosts: spread(4, 1)}, Facts{Hosts: spread(2, 2)}, Ring, Hierarchical},
	} {
		before, after := newModel(c.before), newModel(c.after)
		assert.Equal(t, c.from, chosen(&before, c.kind, c.nbytes), fact)
		assert.Equal(t, c.to, chosen(&after, c.kind, c.nbytes), fact)
	}
}

func TestLargeReductionsTakeTheFewestBytesAndPeers(t *testing.T) {
	for _, nbytes := range []int{2 << 20, 16 << 20, 1 << 30} {
		crowded := newModel(Facts{Hosts: spread(6, 2), Cores: 0.2})
		assert.Equal(t, Hierarchical, chosen(&crowded, call.AllReduce, nbytes))
		onGPUs := newModel(Facts{Hosts: together(8), Sockets: true, GPUs: true})
		assert.Equal(t, Ring, chosen(&onGPUs, call.AllReduce, 8*nbytes))
	}
}

func TestTwoGPUsOfAHostSwapAllUpTo24MiB(t *testing.T) {
	m := newModel(Facts{Hosts: together(2), GPUs: true})
	assert.Equal(t, Doubling, chosen(&m, call.AllReduce, 24<<20))
	assert.Equal(t, Ring, chosen(&m, call.AllReduce, 64<<20))
}

func TestMoreMessagesBeatAGrantOverLoopback(t *testing.T) {
	m := newModel(Facts{Hosts: together(4), Sockets: true, Cache: 2 << 20})
	assert.Equal(t, Halving, chosen(&m, call.AllReduce, 2*unasked), "no message of either needs a grant")
	assert.Equal(t, Ring, chosen(&m, call.AllReduce, 4*unasked), "only the halves do")
	crowded := newModel(Facts{Hosts: together(4), Sockets: true, Cores: 0.5})
	assert.Equal(t, Direct, chosen(&crowded, call.AllGather, 3*unasked))
}

func TestAChainHoldsLittleBeyondWhatKeepsTheWireBusy(t *testing.T) {
	const hosts, nbytes = 6, 8 << 20
	inFlight := func(gbps float64) int {
		p := NewPlanner(Facts{Hosts: spread(hosts, 1), Gbps: gbps, Force: Ring}, engine.Seat{})
		s := p.Schedule(&engine.Call{Sig: call.Signature{Kind: call.Broadcast}, Bytes: nbytes, InPlace: true})
		return s.Window * s.Segment
	}
	assert.Less(t, (hosts-2)*inFlight(1), nbytes/8, "what the last host waits for")
	assert.Greater(t, inFlight(400), 4<<20)
}

func TestLargeExchangesAdmitOneHostAtATime(t *testing.T) {
	openAtFirst := func(nbytes int, gbps float64) (local, remote int) {
		p := NewPlanner(Facts{Hosts: spread(6, 2), Gbps: gbps, Force: Direct}, engine.Seat{})
		s := p.Schedule(&engine.Call{Sig: call.Signature{Kind: call.AllToAll}, Bytes: nbytes})
		for _, i := range s.First {
			if step := s.Steps[i]; step.Action == engine.Recv && step.Peer == 1 {
				local++
			} else if step.Action == engine.Recv {
				remote++
			}
		}
		return local, remote
	}
	for _, c := range []struct {
		nbytes int
		gbps   float64
		remote int
	}{{8 << 20, 10, 1}, {1 << 10, 10, 10}, {2 << 20, 400, 10}} {
		local, remote := openAtFirst(c.nbytes, c.gbps)
		assert.Equal(t, []int{1, c.remote}, []int{local, remote}, "%+v", c)
	}
}

func TestASmallReduceSparesItsRootInSharedMemory(t *testing.T) {
	near, loopback := newModel(Facts{Hosts: together(4)}), newModel(Facts{Hosts: together(4), Sockets: true})
	crowded := newModel(Facts{Hosts: together(4), Cores: 0.5})
	assert.Equal(t, Tree, chosen(&near, call.Reduce, 8))
	assert.Equal(t, Tree, chosen(&crowded, call.Reduce, 8))
	assert.Equal(t, Direct, chosen(&loopback, call.Reduce, 1<<10), "where sending costs the most, nobody passes anything on")
}
