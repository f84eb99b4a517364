#!/usr/bin/env bash
# Builds cudaguard-probe for $GOARCH with $CC. It needs no CUDA toolkit: the headers are conda-forge's.
#
#   build-probe.sh FILE [FLAGS OF GO BUILD]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/conda.sh
. scripts/conda.sh

output=$1
shift
toolkit=$(scripts/install-cuda-headers.sh)

# The linker wants a libcuda for the machine, and takes only its names from it.
stub=$PWD/build/probe/$(go env GOARCH)
mkdir -p "$stub"
read -ra compiler <<<"${CC:-cc}"
exported_functions "$toolkit/lib/stubs/libcuda.so" | sed 's/.*/void &(void) {}/' |
    "${compiler[@]}" -x c - -fPIC -shared -Wl,-soname,libcuda.so.1 -o "$stub/libcuda.so"

# Bound lazily, it also runs on a driver that lacks some of what gorgonia.org/cu names. That package also asks
# for -I/usr/include, which must not come before a sysroot's headers.
CGO_ENABLED=1 CGO_CFLAGS="-O2 -Wno-deprecated-declarations '-I$toolkit/include' -idirafter /usr/include" \
    CGO_LDFLAGS="'-L$stub' -Wl,-z,lazy" \
    go build -tags cuda "$@" -o "$output" ./cmd/cudaguard/cudaguard-probe
