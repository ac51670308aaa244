package transfer

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/mem"
	"github.com/goccl/goccl/p2p"
)

const both = p2p.Readable | p2p.Writable

// shuffled returns a list over all of b, in blocks that are out of order.
func shuffled(t *testing.T, rng *rand.Rand, b mem.Buffer, block int) mem.Buffer {
	var parts []mem.Buffer
	for from := 0; from < b.Len(); from += block {
		parts = append(parts, b.Slice(from, min(from+block, b.Len())))
	}
	rng.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	list, err := mem.Concat(parts...)
	require.NoError(t, err)
	return list
}

func TestReadAndWriteMoveExactlyTheirExtents(t *testing.T) {
	const size = large
	everywhere(t, func(t *testing.T, caller, target *side) {
		rng := rand.New(rand.NewPCG(1, 2))
		models := [][]byte{random(1, size), random(2, size)}
		exposed := []mem.Buffer{target.buffer(models[0]), shuffled(t, rng, target.buffer(make([]byte, size)), 50_001)}
		target.store(exposed[1], models[1])
		regions := []*p2p.Region{target.expose(exposed[0], both), target.expose(exposed[1], both)}

		for trial, c := range []struct{ count, page int }{
			{0, 1}, {1, 8}, {3, 1}, {8, 4 << 10}, {1, 32<<10 + 1}, {40, 1001}, {60, 16 << 10}, {2, size},
		} {
			var extents []p2p.Extent
			var places [][]byte
			for _, page := range rng.Perm(2 * min(size/c.page, 500))[:c.count] {
				i, offset := page%2, page/2*c.page
				extents = append(extents, extent(regions[i], offset, c.page)...)
				places = append(places, models[i][offset:][:c.page])
			}
			local := shuffled(t, rng, caller.buffer(make([]byte, c.count*c.page)), 1+c.page*3/4)
			require.NoError(t, caller.conn.Read(patient(t), local, extents))
			require.True(t, caller.holds(local, slices.Concat(places...)), "Read of %+v", c)

			data := random(10+trial, local.Len())
			caller.store(local, data)
			require.NoError(t, caller.conn.Write(patient(t), extents, local))
			for i, place := range places {
				copy(place, data[i*c.page:])
			}
			require.True(t, target.holds(exposed[0], models[0]) && target.holds(exposed[1], models[1]), "Write of %+v", c)
		}
	})
}

func TestOneCallTakes120000Extents(t *testing.T) {
	const count = 120_000
	caller, target := setup{link: tcpx}.pair(t)
	remote := make([]int32, 2*count)
	region := target.expose(mem.Of(remote), both)
	extents, sent, got := make([]p2p.Extent, count), make([]int32, count), make([]int32, count)
	for i := range extents {
		extents[i], sent[i] = p2p.Extent{Region: region.Handle(), Offset: i * 7919 % count * 2, Count: 1}, int32(i+1)
	}
	require.NoError(t, caller.conn.Write(patient(t), extents, mem.Of(sent)))
	require.NoError(t, caller.conn.Read(patient(t), mem.Of(got), extents))
	require.NoError(t, region.Close())
	assert.True(t, slices.Equal(sent, got))
	assert.Equal(t, []int32{2, 0}, remote[2*7919:][:2])
}

func TestARefusedCallMovesNothingAndFailsAlone(t *testing.T) {
	const size = 256 << 10
	caller, target := setup{link: shm}.pair(t)
	remote, local := random(1, size), random(2, size)
	exposed := target.buffer(remote)
	open, closed := target.expose(exposed, both), target.expose(exposed, both)
	require.NoError(t, closed.Close())
	own := caller.expose(caller.buffer(local), both)
	floats := target.expose(mem.Of(make([]float32, size)), both)
	target.gpu = listen(t, shm.config(), true).gpu
	onGPU := target.expose(target.buffer(remote), both)
	target.gpu = nil

	for _, half := range []int{8, size / 2} { // inline, and not
		refused := func(text string, bad []p2p.Extent, reads, writes bool) {
			t.Helper()
			extents, buf := append(extent(open, 0, half), bad...), caller.buffer(local[:2*half])
			check := func(err error) {
				require.ErrorIs(t, err, p2p.ErrInvalid)
				require.ErrorContains(t, err, text)
			}
			if reads {
				check(caller.conn.Read(patient(t), buf, extents))
			}
			if writes {
				check(caller.conn.Write(patient(t), extents, buf))
			}
			stillWorks(t, caller.conn, target.conn)
			require.True(t, caller.holds(buf, local[:2*half]) && target.holds(exposed, remote), text)
		}
		refused("outside its Region", extent(open, size-half+1, half), true, true)
		refused("outside its Region", extent(open, math.MaxInt-half, half), true, true)
		refused("outside its Region", append(extent(open, half, half), extent(open, size+1, 0)...), true, true)
		refused("has the offset", extent(open, -1, half), true, true)
		refused("has the offset", extent(open, math.MaxInt, half), true, true)
		refused("and the count -1", extent(open, half, -1), true, true)
		refused("the extents hold", extent(open, half, half-1), true, true)
		refused("no Region with that Handle", extent(closed, half, half), true, true)
		refused("no Region with that Handle", extent(own, half, half), true, true)
		refused("no Region with that Handle", []p2p.Extent{{Count: half}}, true, true)
		refused("not Readable", extent(target.expose(exposed, p2p.Writable), half, half), true, false)
		refused("not Writable", extent(target.expose(exposed, p2p.Readable), half, half), false, true)
		refused("holds float32", extent(floats, 0, half), true, true)
		refused("others on a GPU", extent(onGPU, 0, half), true, true)
		refused("overlaps another", extent(open, half-1, half), false, true)
	}

	b := caller.buffer(local)
	twice, err := mem.Concat(b, b)
	require.NoError(t, err)
	require.ErrorIs(t, caller.conn.Read(patient(t), twice, append(extent(open, 0, size), extent(open, 0, size)...)), p2p.ErrInvalid)
	_, err = caller.conn.Recv(patient(t), twice, 0)
	require.ErrorIs(t, err, p2p.ErrInvalid)
	_, err = caller.Expose(twice, p2p.Writable)
	require.ErrorIs(t, err, p2p.ErrInvalid)
	for _, access := range []p2p.Access{0, 4} {
		_, err = caller.Expose(b, access)
		require.ErrorIs(t, err, p2p.ErrInvalid)
	}
}

func TestCallsBeyondThePeersLimitWaitTheirTurn(t *testing.T) {
	const calls, page = 600, 33 << 10
	caller, target := setup{link: tcpx}.pair(t)
	remote, ctx := random(1, page+calls), patient(t)
	region := target.expose(mem.Of(remote), p2p.Readable)
	var readers errgroup.Group
	for i := range calls {
		readers.Go(func() error {
			got := make([]byte, page)
			err := caller.conn.Read(ctx, mem.Of(got), extent(region, i, page))
			assert.True(t, bytes.Equal(remote[i:][:page], got))
			return err
		})
	}
	require.NoError(t, readers.Wait())
}

func TestHandlesTravelAsTextAndGob(t *testing.T) {
	e := listen(t, shm.config(), false)
	sent := extent(e.expose(mem.Of([]byte{1}), both), 3, 4)
	assert.NotEqual(t, sent[0].Region, e.expose(mem.Of([]byte{1}), both).Handle())

	var fromJSON, fromGob []p2p.Extent
	text, err := json.Marshal(sent)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &fromJSON))
	assert.Equal(t, sent, fromJSON)
	var stream bytes.Buffer
	require.NoError(t, gob.NewEncoder(&stream).Encode(sent))
	require.NoError(t, gob.NewDecoder(&stream).Decode(&fromGob))
	assert.Equal(t, sent, fromGob)

	for _, bad := range []string{"", "00", string(make([]byte, 32)), string(bytes.Repeat([]byte("a"), 34))} {
		require.ErrorIs(t, new(p2p.Handle).UnmarshalText([]byte(bad)), p2p.ErrInvalid)
	}
}
