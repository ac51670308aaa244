#!/bin/sh
# Compiles the kernels to PTX. It needs g++ and, the first time, micromamba,
# with which it installs a fixed nvcc so that the output is reproducible.
set -eu
cd "$(dirname "$0")"

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/goccl/cuda-12.4
if [ ! -x "$prefix/bin/nvcc" ]; then
	if ! command -v micromamba >/dev/null; then
		echo "$0: micromamba is needed to install nvcc in $prefix" >&2
		exit 1
	fi
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
		cuda-version=12.4 cuda-nvcc-tools=12.4.131 cuda-nvcc-dev_linux-64=12.4.131 cuda-cudart-dev cuda-cccl
fi

# The floating-point flags make results equal the host's, bit for bit.
compile() {
	"$prefix/bin/nvcc" -ccbin g++ -I"$prefix/targets/x86_64-linux/include" -std=c++17 \
		-ptx -arch=compute_75 --fmad=false --ftz=false --prec-div=true --Werror all-warnings "$1" -o "$2"
}

compile unpack.cu unpack.ptx
compile ablation.cu ablation.ptx
