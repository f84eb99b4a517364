#!/usr/bin/env bash
# Installs an old glibc, with its headers and its loader, from conda-forge, once, and prints its root folder.
#
#   install-sysroot.sh amd64|arm64 2.17|2.28
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

[ $# -eq 2 ] || die "name a machine and a version of glibc, such as: amd64 2.17"
case $1 in
amd64) package=sysroot_linux-64 ;;
arm64) package=sysroot_linux-aarch64 ;;
*) die "\"$1\" is neither amd64 nor arm64" ;;
esac
version=$2

create() {
    conda_create "$package=$version"
}

install_once "glibc-$version-$1" create >/dev/null
echo "$prefix"/*-conda-linux-gnu/sysroot
