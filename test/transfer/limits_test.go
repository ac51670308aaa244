//go:build long

package transfer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/mem"
	"github.com/goccl/goccl/p2p"
)

func TestTheLimitOnAListCountsMergedExtents(t *testing.T) {
	caller, target := setup{link: shm}.pair(t)
	extents := make([]p2p.Extent, 1<<20+1)
	handle := target.expose(mem.Of(make([]byte, len(extents))), both).Handle()
	dst := mem.Of(make([]byte, len(extents)))
	for i := range extents {
		extents[i] = p2p.Extent{Region: handle, Count: 1}
	}
	err := caller.conn.Read(patient(t), dst, extents)
	require.ErrorIs(t, err, p2p.ErrInvalid)
	require.ErrorContains(t, err, "at most 1048576")
	for i := range extents {
		extents[i].Offset = i
	}
	require.NoError(t, caller.conn.Read(patient(t), dst, extents))
}

func TestUnacceptedConnsAreServedButBounded(t *testing.T) {
	client, server := listen(t, tcpx.config(), false), listen(t, tcpx.config(), false)
	from := extent(server.expose(mem.Of([]byte{7}), p2p.Readable), 0, 1)
	var conns []*p2p.Conn
	for range 256 {
		c, err := client.Dial(patient(t), server.Addr())
		require.NoError(t, err)
		conns = append(conns, c)
	}
	got := []byte{0}
	require.NoError(t, conns[255].Read(patient(t), mem.Of(got), from))
	assert.Equal(t, []byte{7}, got)
	_, err := client.Dial(patient(t), server.Addr())
	require.ErrorIs(t, err, p2p.ErrAborted)
	require.ErrorContains(t, err, "256 Conns that it has not accepted")

	// Both accepting one and the end of one make room.
	oldest, err := server.Accept(patient(t))
	require.NoError(t, err)
	stillWorks(t, conns[0], oldest)
	_, err = client.Dial(patient(t), server.Addr())
	require.NoError(t, err)
	conns[9].Close()
	require.Eventually(t, func() bool {
		_, err := client.Dial(patient(t), server.Addr())
		return err == nil
	}, patience, time.Millisecond)
}
