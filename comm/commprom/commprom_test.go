package commprom_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/comm/commprom"
)

func TestCollector(t *testing.T) {
	ctx := t.Context()
	cfg := comm.Config{Transport: "tcpx", Conns: 2}
	comms, err := comm.JoinLocal(ctx, []comm.Config{cfg, cfg})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	for _, c := range comms {
		defer c.Close()
		require.NoError(t, registry.Register(commprom.NewCollector(c)))
	}
	send := comm.StartSend(ctx, comms[0], make([]byte, 4e6), 1, 0)
	require.NoError(t, comm.WaitAll(send, comm.StartRecv(ctx, comms[1], make([]byte, 4e6), 0, 0)))

	expect := func(c *comm.Comm, name, kind, help string, samples ...string) {
		t.Helper()
		want := "# HELP " + name + " " + help + "\n# TYPE " + name + " " + kind + "\n"
		for _, sample := range samples {
			want += name + sample + "\n"
		}
		assert.NoError(t, testutil.CollectAndCompare(commprom.NewCollector(c), strings.NewReader(want), name))
	}
	receiver := comms[1]
	nic := `nic="` + receiver.Stats().NICs[0].Name + `",rank="1"`
	expect(comms[0], "goccl_calls_total", "counter", "Calls that have ended, well or badly.", `{op="Send",rank="0"} 1`)
	expect(comms[0], "goccl_call_bytes_total", "counter", "Sizes of the calls that have ended.", `{op="Send",rank="0"} 4e6`)
	expect(receiver, "goccl_peer_bytes_total", "counter", "Payload exchanged with a rank.",
		`{direction="received",peer="0",rank="1",transport="tcpx"} 4e6`, `{direction="sent",peer="0",rank="1",transport="tcpx"} 0`)
	expect(receiver, "goccl_nic_bytes_total", "counter", "Payload on the data connections of a NIC.",
		`{direction="received",`+nic+`} 4e6`, `{direction="sent",`+nic+`} 0`)
	expect(receiver, "goccl_nic_connections", "gauge", "Data connections on a NIC.", `{`+nic+`,state="dead"} 0`, `{`+nic+`,state="live"} 2`)

	const failedHelp = "1 if the Comm has failed or is closed, else 0."
	expect(receiver, "goccl_failed", "gauge", failedHelp, `{rank="1"} 0`)
	require.NoError(t, receiver.Close())
	expect(receiver, "goccl_failed", "gauge", failedHelp, `{rank="1"} 1`)

	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}
