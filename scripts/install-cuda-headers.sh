#!/usr/bin/env bash
# Installs NVIDIA's CUDA 12.9 headers, runtime and stub libraries from conda-forge, once, and prints their
# folder. It holds include/, lib/ and lib/stubs/.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

create() {
    conda_create cuda-version=12.9 cuda-cudart-dev cuda-cudart-static cuda-driver-dev cuda-nvml-dev \
        cuda-crt-dev_linux-64
}

install_once cuda-12.9 create >/dev/null
echo "$prefix"/targets/*-linux
