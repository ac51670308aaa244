// Package commprom exports a Comm's statistics to Prometheus. It is a package of its
// own so that programs which do not want Prometheus's client do not link it.
package commprom

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/goccl/goccl/comm"
)

// NewCollector returns a collector that reads c.Stats at each scrape, also after
// Close. Every metric has the label "rank", so the ranks of one process can share a
// registry. The counters cover all of a rank's Comms: register only the one from Join.
func NewCollector(c *comm.Comm) prometheus.Collector {
	k := &collector{comm: c}
	rank := prometheus.Labels{"rank": strconv.Itoa(c.Rank())}
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		d := prometheus.NewDesc("goccl_"+name, help, labels, rank)
		k.all = append(k.all, d)
		return d
	}
	k.calls = desc("calls_total", "Calls that have ended, well or badly.", "op")
	k.callBytes = desc("call_bytes_total", "Sizes of the calls that have ended.", "op")
	k.callTime = desc("call_seconds_total", "Time in the calls that have ended.", "op")
	k.waiting = desc("call_waiting_seconds_total", "The part of that time in which the rank had nothing to move.", "op")
	k.peerBytes = desc("peer_bytes_total", "Payload exchanged with a rank.", "peer", "transport", "direction")
	k.nicBytes = desc("nic_bytes_total", "Payload on the data connections of a NIC.", "nic", "direction")
	k.devmemBytes = desc("nic_devmem_bytes_total", "The part of a NIC's payload that went through devmem TCP.", "nic", "direction")
	k.conns = desc("nic_connections", "Data connections on a NIC.", "nic", "state")
	k.strangers = desc("strangers_total", "Connections dropped for failing the handshake.")
	k.failed = desc("failed", "1 if the Comm has failed or is closed, else 0.")
	return k
}

type collector struct {
	comm *comm.Comm
	all  []*prometheus.Desc

	calls, callBytes, callTime, waiting     *prometheus.Desc
	peerBytes, nicBytes, devmemBytes, conns *prometheus.Desc
	strangers, failed                       *prometheus.Desc
}

func (k *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, d := range k.all {
		descs <- d
	}
}

func (k *collector) Collect(metrics chan<- prometheus.Metric) {
	stats, out := k.comm.Stats(), sink(metrics)
	for _, op := range stats.Ops {
		out.counter(k.calls, float64(op.Calls), op.Name)
		out.counter(k.callBytes, float64(op.Bytes), op.Name)
		out.counter(k.callTime, op.Time.Seconds(), op.Name)
		out.counter(k.waiting, op.Waiting.Seconds(), op.Name)
	}
	for _, peer := range stats.Peers {
		out.traffic(k.peerBytes, peer.Sent, peer.Received, strconv.Itoa(peer.Rank), peer.Transport)
	}
	for _, nic := range stats.NICs {
		sum := sumConns(stats.Peers, nic.Name)
		out.traffic(k.nicBytes, nic.Sent, nic.Received, nic.Name)
		out.traffic(k.devmemBytes, sum.devmemSent, sum.devmemReceived, nic.Name)
		out.send(k.conns, prometheus.GaugeValue, sum.live, nic.Name, "live")
		out.send(k.conns, prometheus.GaugeValue, sum.dead, nic.Name, "dead")
	}
	out.counter(k.strangers, float64(stats.Strangers))
	failed := 0.0
	if k.comm.Err() != nil {
		failed = 1
	}
	out.send(k.failed, prometheus.GaugeValue, failed)
}

// Connections get no series of their own: a job would have eight for every pair of ranks.
type connSum struct {
	devmemSent, devmemReceived int64
	live, dead                 float64
}

func sumConns(peers []comm.PeerStats, nic string) (sum connSum) {
	for _, peer := range peers {
		for _, conn := range peer.Conns {
			if conn.NIC != nic {
				continue
			}
			sum.devmemSent += conn.DevmemSent
			sum.devmemReceived += conn.DevmemReceived
			if conn.Dead {
				sum.dead++
			} else {
				sum.live++
			}
		}
	}
	return sum
}

type sink chan<- prometheus.Metric

func (s sink) send(d *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(d, kind, value, labels...)
	if err != nil { // a NIC's name need not be UTF-8
		metric = prometheus.NewInvalidMetric(d, err)
	}
	s <- metric
}

func (s sink) counter(d *prometheus.Desc, value float64, labels ...string) {
	s.send(d, prometheus.CounterValue, value, labels...)
}

func (s sink) traffic(d *prometheus.Desc, sent, received int64, labels ...string) {
	s.counter(d, float64(sent), append(labels, "sent")...)
	s.counter(d, float64(received), append(labels, "received")...)
}
