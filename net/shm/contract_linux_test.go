package shm

import (
	"testing"

	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/testkit/linktest"
)

// among describes a Link on a host with so many ranks.
func among(ranks int) linktest.Setup {
	return linktest.Setup{Network: "unix", NewTransport: NewTransport, Config: link.Config{HostRanks: func() int { return ranks }}}
}

func TestContract(t *testing.T) {
	lending := among(2)
	lending.Config.SingleCopy = true
	t.Run("the largest rings, with loans", func(t *testing.T) { linktest.Run(t, lending) })
	for name, workers := range map[string][2]int{"both": {2, 2}, "the writer": {3, 0}, "the reader": {0, 3}} {
		s := among(2)
		s.Adjust = func(side int, cfg *link.Config, _ *link.Peer) { cfg.Workers = workers[side] }
		s.Config.SingleCopy = true
		t.Run("workers for "+name, func(t *testing.T) { linktest.Run(t, s) })
	}
	t.Run("rings smaller than a frame", func(t *testing.T) { linktest.Run(t, among(256)) })
}
