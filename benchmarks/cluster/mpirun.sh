#!/usr/bin/env bash
# mpirun.sh HOST,HOST,... [BENCH FLAGS] runs one rank on each host, with Open MPI's launcher.
set -euo pipefail
hosts=${1:?want a list of hosts, such as node1,node2}
shift

# mpirun does not tell ranks where rank 0 is, so the seed names the first host.
GOCCL_SEED=${hosts%%[,:]*}:29600
GOCCL_SECRET=$(head -c 24 /dev/urandom | base64)
export GOCCL_SEED GOCCL_SECRET

# With MPICH: mpirun -hosts "$hosts" -n RANKS goccl bench ..., which passes on all variables.
mpirun --host "$hosts" --bind-to none -x GOCCL_SEED -x GOCCL_SECRET \
	"${GOCCL:-goccl}" bench all_reduce -b 8 -e 256M -f 4 "$@"
