#!/usr/bin/env bash
# Prints a value for CC that compiles for a machine against an old glibc, so that the result runs there.
#
#   compiler.sh amd64|arm64 2.17|2.28
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

root=$("$(dirname "$0")/install-sysroot.sh" "$@")
case $1 in
"$(go env GOHOSTARCH)") gcc=gcc ;;
amd64) gcc=x86_64-linux-gnu-gcc ;;
arm64) gcc=aarch64-linux-gnu-gcc ;;
esac
command -v "$gcc" >/dev/null || die "$gcc is not on the PATH: run \`make packages\`, or leave $1 out of ARCHES"

# Debian's compilers look in the system's folders before a sysroot's, so each of those is named.
echo "$gcc --sysroot=$root -nostdinc -isystem $("$gcc" -print-file-name=include) -isystem $root/usr/include" \
    "-B$root/usr/lib64 -L$root/usr/lib64 -L$root/lib64"
