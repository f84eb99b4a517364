#!/usr/bin/env bash
# Runs the long form of each campaign of faults, then each fuzzer, and prints how much was tried.
#
#   [CUDAGUARD_SOAK=50] [FUZZ_TIME=30s] soak.sh
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export CUDAGUARD_SOAK=${CUDAGUARD_SOAK:-50}
logs=build/soak
rm -rf $logs
mkdir -p $logs
failed=0

# attempt LOG COMMAND...
attempt() {
    local log=$logs/$1
    shift
    "$@" >"$log" 2>&1 && return
    echo "FAILED: see $log"
    failed=1
}

folders_with() { git grep -lE "$1" -- '*_test.go' | xargs dirname | sort -u; }

for folder in $(folders_with 'rig\.Rounds\('); do
    name=${folder//\//-}
    attempt "$name" go test -count=1 -timeout 2h -v "./$folder"
    sed -n 's/^soak: //p' "$logs/$name" | sort | uniq -c | awk '{ printf "%10d rounds  %s\n", $1 * $2, $5 }'
done

# An input that makes a reader take more than this, or hang, fails its fuzzer.
unset CUDAGUARD_SOAK
ulimit -v $((6 << 20))
for folder in $(folders_with '^func Fuzz'); do
    while read -r target; do
        attempt "$target" go test -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZ_TIME:-30s}" -fuzzminimizetime 1x "./$folder"
        inputs=$(grep -oE 'execs: [0-9]+' "$logs/$target" | tail -n 1)
        printf '%10d inputs  %s.%s\n' "${inputs#execs: }" "${folder##*/}" "$target"
    done < <(sed -nE 's/^func (Fuzz\w+).*/\1/p' "$folder"/*_test.go)
done

echo "It took $SECONDS s."
exit $failed
