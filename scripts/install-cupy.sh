#!/usr/bin/env bash
# Installs CuPy, Numba and PyTorch together from conda-forge, once, and prints their folder. They run on the
# simulated GPU that LD_LIBRARY_PATH names.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

# From version 13 CuPy has NVIDIA's own runtime linked in, and that runs only on NVIDIA's driver.
create() {
    CONDA_OVERRIDE_CUDA=11.8 conda_create cupy=12.3.0 numba 'pytorch=2.1.2=cuda118*'
}

install_once cupy-12.3.0 create fit_to_simulator fit_torch_to_simulator
