//go:build !long

package transfer

// large is the size of a transfer that takes several chunks.
const large = 600 << 10

const churnPeers, churnRounds = 4, 2

var setups = []setup{{shm, false, false}, {shmCrew, false, false}, {tcpx, false, false}, {encrypted, false, true}, {shm, true, true}}
