#!/usr/bin/env bash
# Runs the tests that a build tag adds, and not again those that `make test` runs.
#
#   test-tagged.sh TAG [FLAGS OF GO TEST]
set -euo pipefail
cd "$(dirname "$0")/.."
tag=$1
shift

# `./...` leaves out testdata, so the folders are named.
mapfile -t folders < <(grep -rlE --include='*_test.go' --exclude-dir=build "^//go:build .*\b$tag\b" . |
    xargs -r dirname | sort -u)
if [ ${#folders[@]} -eq 0 ]; then
    echo "No test has the build tag $tag." >&2
    exit 1
fi

test_files() {
    local each='{{printf "%s/%s\n" $.Dir .}}{{end}}'
    go list -e -tags "$1" -f "{{range .TestGoFiles}}$each{{range .XTestGoFiles}}$each" "${folders[@]}" | sort
}

names=$(comm -13 <(test_files '') <(test_files "$tag") |
    xargs -d '\n' sed -nE 's/^func ((Test|Fuzz|Example)\w*)\(.*/\1/p' | sort -u | paste -sd '|')
exec go test -tags "$tag" -timeout 20m -run "^($names)\$" "$@" "${folders[@]}"
