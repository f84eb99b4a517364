#!/usr/bin/env bash
# Runs a command where Go and C compile for arm64, and arm64's programs run, under qemu-user.
#
# The tests' programs start one another, so the kernel must know to hand them to qemu. It is told so in a user
# namespace, which needs neither root nor any change to the machine, but does need Linux 6.7.
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

[ "$(go env GOHOSTARCH)" != arm64 ] || exec "$@"
[ "$1" = --inside ] || exec unshare --user --map-root-user --mount "$0" --inside "$@"
shift

formats=/proc/sys/fs/binfmt_misc
mount -t binfmt_misc none $formats || die "this kernel has no binfmt_misc in user namespaces; that takes Linux 6.7"
cat /usr/lib/binfmt.d/qemu-aarch64.conf >$formats/register || die "qemu-user-static is missing: run \`make packages\`"

export CGO_ENABLED=1 GOARCH=arm64 CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
exec "$@"
