#!/usr/bin/env bash
# Installs the linters that Debian lacks from conda-forge, once, and prints their folder. The versions are
# fixed, so that a new rule cannot fail code that has not changed.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

create() {
    conda_create golangci-lint=2.12.2 ruff=0.16.9 mypy=2.3.0
}

install_once linters-1 create
