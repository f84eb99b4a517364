#!/usr/bin/env bash
# Installs a CUDA build of llama.cpp from conda-forge, once, and prints its folder. It runs on the simulated
# GPU that LD_LIBRARY_PATH names.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

create() {
    CONDA_OVERRIDE_CUDA=12.9 conda_create 'llama.cpp=7880=cuda129*'
}

install_once llama-7880 create fit_to_simulator
