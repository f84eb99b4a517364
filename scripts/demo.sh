#!/bin/sh
# Runs testdata/demo/pipeline.c under the guard. `make demo` builds what this needs.
set -eu
cd "$(dirname "$0")/.."
mkdir -p build/demo
"${CC:-cc}" -g -Itestdata/simgpu/include -o build/demo/pipeline testdata/demo/pipeline.c -Lbuild/sim/lib -lcuda

limit=
if nvidia-smi -L >/dev/null 2>&1; then
    echo "Running on this machine's first card, under a quota that spares whoever else is on it."
    limit="--quota 2GiB "
else
    echo "This machine has no NVIDIA card, so the program runs on the simulated GPU."
    export LD_LIBRARY_PATH="$PWD/build/sim/lib" SIMGPU_STATE="$PWD/build/demo/cards"
    rm -f "$SIMGPU_STATE"
fi

PATH="$PWD/bin:$PATH"
show() {
    printf '\n$ %s\n' "$1"
    sh -c "$1" 2>&1
}
# The program is meant to fail.
show "cudaguard exec ${limit}build/demo/pipeline" || true
show "cudaguard dump --by stream"
