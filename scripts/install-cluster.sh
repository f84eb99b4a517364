#!/usr/bin/env bash
# Installs Kubernetes's API server, kubectl, etcd and Apptainer, once, and prints their folder.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

create() {
    conda_create kubernetes-server kubernetes-client etcd apptainer
}

install_once cluster-1 create
