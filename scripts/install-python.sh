#!/usr/bin/env bash
# Installs a CPython from conda-forge, once, and prints its folder. With no version, installs every one that
# the tests of Python stacks use.
#
#   install-python.sh [VERSION]    such as 3.12, or 3.14t for a free-threaded build
set -euo pipefail
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

create() {
    case $version in
    *t) conda_create "python-freethreading=${version%t}" ;;
    *) conda_create "python=$version" ;;
    esac
}

[ $# -gt 0 ] || set -- 3.8 3.9 3.10 3.11 3.12 3.13 3.14 3.14t
for version; do
    [[ $version =~ ^3\.[0-9]+t?$ ]] || die "\"$version\" is not a version of Python, such as 3.12"
    install_once "python-$version" create
done
