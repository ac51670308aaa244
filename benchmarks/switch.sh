#!/usr/bin/env bash
# Runs `goccl bench` across a shaped switch, and prints each size's share of the wire.
set -euo pipefail

usage() {
	cat <<'END'
Usage: switch.sh [OPTIONS] [OP...]

The hosts are network namespaces on a bridge, which are removed afterwards. That
needs root. Each port is shaped in both directions, so senders that pile onto one
port queue there, as on a real switch. The default is every operation below.

  all_reduce all_gather reduce_scatter broadcast reduce alltoall alltoallv gather scatter

  --hosts N      how many (default 4)
  --ranks N      ranks on each host (default 1)
  --mbits N      each port's Mbit/s (default 500)
  --queue MS     how many milliseconds of traffic a port holds (default 50)
  --sizes LIST   as for goccl bench (default 2M,16M)
  --goccl PATH   the goccl command (default: goccl)

GOCCL_ variables are passed on to the ranks.
END
}

die() {
	echo "switch.sh: $*" >&2
	exit 2
}

readonly mtu=8244
hosts=4 ranks=1 mbits=500 queue=50 sizes=2M,16M goccl=goccl
while [[ ${1-} == -* ]]; do
	[[ $1 == -h || $1 == --help ]] && usage && exit
	[[ $# -ge 2 ]] || die "$1 needs a value"
	case $1 in
	--hosts) hosts=$2 ;;
	--ranks) ranks=$2 ;;
	--mbits) mbits=$2 ;;
	--queue) queue=$2 ;;
	--sizes) sizes=$2 ;;
	--goccl) goccl=$2 ;;
	*) die "unknown option $1; see --help" ;;
	esac
	shift 2
done
[[ $# -gt 0 ]] || set -- all_reduce all_gather reduce_scatter broadcast reduce alltoall alltoallv gather scatter
for number in "$hosts" "$ranks" "$mbits" "$queue"; do
	[[ $number =~ ^[1-9][0-9]*$ ]] || die "'$number' is not a positive number"
done
((2 <= hosts && hosts <= 32)) || die "--hosts must be 2 to 32"
[[ $EUID == 0 ]] || die "making network namespaces needs root"
command -v "$goccl" >/dev/null || die "cannot find $goccl; see --goccl"

readonly switch=goccl-$$-switch
scratch=$(mktemp -d)
namespaces=()
cleanup() {
	local pids
	mapfile -t pids < <(jobs -pr)
	[[ ${#pids[@]} == 0 ]] || kill "${pids[@]}" 2>/dev/null || true
	wait
	for namespace in "${namespaces[@]}"; do ip netns delete "$namespace"; done
	rm -rf "$scratch"
}
trap cleanup EXIT
trap 'exit 130' INT TERM

add_namespace() {
	ip netns add "$1"
	namespaces+=("$1")
	ip -n "$1" link set lo up
}

# shape NAMESPACE DEVICE. The burst holds one 64 KiB offloaded segment, and lets little through above the rate.
shape() {
	ip -n "$1" link set "$2" mtu "$mtu" up
	tc -n "$1" qdisc add dev "$2" root tbf rate "${mbits}mbit" burst 72kb latency "${queue}ms"
}

build_network() {
	add_namespace "$switch"
	ip -n "$switch" link add bridge0 up type bridge
	for ((host = 0; host < hosts; host++)); do
		add_namespace "goccl-$$-$host"
		ip link add eth0 netns "goccl-$$-$host" type veth peer name "port$host" netns "$switch"
		ip -n "goccl-$$-$host" address add "10.78.0.$((host + 1))/24" dev eth0
		ip -n "$switch" link set "port$host" master bridge0
		shape "goccl-$$-$host" eth0
		shape "$switch" "port$host"
	done
	# The bridge forwards on a port only once the kernel calls it running, which takes up to a second.
	for _ in {1..50}; do
		[[ $(bridge -n "$switch" link | grep -c 'state forwarding') == "$hosts" ]] && return
		sleep 0.1
	done
	die "the ports did not come up"
}

# Each round is one call between barriers, so that no call hides its start behind the last one's end.
run_ranks() {
	local rank pid pids=() status=0
	for ((rank = 0; rank < GOCCL_SIZE; rank++)); do
		GOCCL_RANK=$rank GOCCL_LOCAL_RANK=$((rank % ranks)) ip netns exec "goccl-$$-$((rank / ranks))" \
			"$goccl" bench "$1" --sizes "$sizes" --rounds 5 -n 1 -w 2 --out-of-place >"$scratch/$rank" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
	return "$status"
}

# The wire's limit is the time that the bytes take which must cross the busiest port in
# one direction. Headers count against goccl.
print_shares() {
	awk -v op="$1" -v hosts="$hosts" -v ranks="$ranks" -v mbits="$mbits" '
		# The bytes that leave a host in an alltoallv. The shares are unevenCounts in layout.go.
		function leaving(host,    all, from, to, sum) {
			all = hosts * ranks
			for (from = host * ranks; from < (host + 1) * ranks; from++)
				for (to = 0; to < all; to++)
					if (int(to / ranks) != host) sum += 1 + (2 * ((from + to) % all) - (all - 1)) / (2 * all)
			return sum / all
		}
		BEGIN {
			crossing = (hosts - 1) / hosts
			if (op == "all_reduce") crossing *= 2
			if (op ~ /^alltoall/) crossing *= ranks
			for (host = 0; op == "alltoallv" && host < hosts; host++)
				if (leaving(host) > crossing) crossing = leaving(host)
			if (op == "broadcast" || op == "reduce") crossing = 1
		}
		!/^#/ && NF == 13 && $6 > 0 {
			printf "%-15s %10d bytes %10.0f us %5.1f%% of the wire\n", op, $1, $6, 100 * crossing * $1 * 8 / mbits / $6
		}' "$scratch/0"
}

build_network
export GOCCL_SEED=10.78.0.1:29600 GOCCL_SIZE=$((hosts * ranks)) GOCCL_JOB=switch-$$
export GOCCL_SECRET=${GOCCL_SECRET:-$(head -c 24 /dev/urandom | base64)}
echo "# hosts: $hosts, ranks on each: $ranks, ports of $mbits Mbit/s that hold $queue ms"
for op in "$@"; do
	run_ranks "$op"
	print_shares "$op"
done
