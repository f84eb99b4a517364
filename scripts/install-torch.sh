#!/usr/bin/env bash
# Installs a real CUDA build of PyTorch from conda-forge, once, and prints its folder. It runs on the
# simulated GPU that LD_LIBRARY_PATH names. It takes about 10 GB.
#
#   install-torch.sh [VERSION]
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

version=${1:-2.10.0}
case $version in
1.* | 2.0.*) cuda=11.2 ;;
2.[1-3].*) cuda=11.8 ;;
2.[4-7].*) cuda=12.6 ;;
[2-9].*.*) cuda=12.9 ;;
*) die "\"$version\" is not a version of PyTorch, such as 2.3.1" ;;
esac

create() {
    CONDA_OVERRIDE_CUDA=$cuda conda_create "pytorch=$version=cuda${cuda/./}*"
}

install_once "torch-$version" create fit_to_simulator fit_torch_to_simulator
