package launcher

import (
	"crypto/sha256"
	"encoding/binary"
	"net"
	"strconv"
)

// Seed ports lie below torchrun's defaults, Kubernetes' node ports and the
// ephemeral range, from which any outgoing connection might take one.
const (
	firstPort = 12000
	portCount = 17000
)

const loopback = "127.0.0.1"

// LoopbackSeed returns the seed address of a job that runs on one host.
func LoopbackSeed(job string) string { return derivedSeed(loopback, job) }

// derivedSeed returns an address on host that all the job's ranks compute alike.
func derivedSeed(host, job string) string {
	sum := sha256.Sum256([]byte(job))
	return net.JoinHostPort(host, strconv.Itoa(firstPort+int(binary.BigEndian.Uint32(sum[:])%portCount)))
}
