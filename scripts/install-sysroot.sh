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
arch=$1 version=$2

# backtrace() and pthread_cancel load libgcc_s, and the system's needs a newer glibc.
create() {
    conda_create "$package=$version" libgcc
    [ "$arch" != "$(go env GOHOSTARCH)" ] || cp -L "$prefix/lib/libgcc_s.so.1" "$prefix"/*-conda-linux-gnu/sysroot/lib64
}

install_once "glibc-$version-$1" create >/dev/null
echo "$prefix"/*-conda-linux-gnu/sysroot
