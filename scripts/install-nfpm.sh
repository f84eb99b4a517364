#!/usr/bin/env bash
# Builds nfpm, which writes .deb and .rpm files, once, and prints its folder. Neither Debian nor conda-forge has it.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

version=v2.45.2

create() {
    GOBIN=$prefix/bin go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$version"
}

install_once "nfpm-$version" create
