#!/usr/bin/env bash
# Checks one C or C++ file with the compiler's warnings and with clang-tidy. Run it from the top of the checkout.
set -euo pipefail
file=$1

compiler=${CC:-cc}
flags=(-std=gnu11 -D_GNU_SOURCE)
if [[ $file != *.c ]]; then
    compiler=${CXX:-c++}
    flags=(-std=gnu++17)
fi
flags+=(-Wall -Wextra -Werror -O2 -fexceptions)

case $file in
shim/*) ;;
testdata/simgpu/*)
    # What its Makefile passes, and the table that it generates.
    make -s -C testdata/simgpu OUT=../../build/lint ../../build/lint/obj/entries.inc
    flags+=(-Wno-unused-parameter -Itestdata/simgpu/include -Ibuild/lint/obj -DVERSION=12090)
    ;;
*) flags+=(-Itestdata/simgpu/include -idirafter shim) ;;
esac

status=0
"$compiler" "${flags[@]}" -S -o /dev/null "$file" || status=1
# It counts aloud the warnings that it suppressed in system headers.
clang-tidy --quiet "$file" -- "${flags[@]}" 2> >(grep -v ' generated\.$' >&2) || status=1
exit $status
