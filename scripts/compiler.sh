#!/usr/bin/env bash
# Prints the path of a C compiler that builds for a machine against an old glibc, so that the result runs there.
# With --here, the programs that it links use that glibc on this machine too.
#
#   compiler.sh amd64|arm64 2.17|2.28 [--here]
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

root=$("$(dirname "$0")/install-sysroot.sh" "$1" "$2")
case $1 in
"$(go env GOHOSTARCH)") gcc=gcc ;;
amd64) gcc=x86_64-linux-gnu-gcc ;;
arm64) gcc=aarch64-linux-gnu-gcc ;;
esac
command -v "$gcc" >/dev/null || die "$gcc is not on the PATH: run \`make packages\`, or leave $1 out of ARCHES"

# Debian's compilers look in the system's folders before a sysroot's, so each of those is named.
command=("$gcc" "--sysroot=$root" -nostdinc -isystem "$("$gcc" -print-file-name=include)" -isystem "$root/usr/include"
    "-B$root/usr/lib64" "-L$root/usr/lib64" "-L$root/lib64")
loader=("$root"/lib64/ld-linux-*.so.?)
here=("-Wl,--dynamic-linker=${loader[0]},--disable-new-dtags,-rpath=$root/lib64")

compiler=${root%/*}/cc${3:-}
{
    echo '#!/bin/sh'
    if [ "${3:-}" = --here ]; then
        echo "case \" \$* \" in *' -shared '*) ;; *) set -- ${here[*]@Q} \"\$@\" ;; esac"
    fi
    echo "exec ${command[*]@Q} \"\$@\""
} >"$compiler.$$"
chmod +x "$compiler.$$"
mv "$compiler.$$" "$compiler"
echo "$compiler"
