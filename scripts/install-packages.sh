#!/usr/bin/env bash
# Installs those of the Debian packages in packages.txt that are missing.
set -euo pipefail

mapfile -t wanted < <(sed 's/#.*//' "$(dirname "$0")/packages.txt" | xargs -n 1)
if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get; install its own forms of: ${wanted[*]}" >&2
    exit 1
fi

missing=()
for package in "${wanted[@]}"; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) || true
    [ "$status" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
[ "$(id -u)" -eq 0 ] || apt=(sudo "${apt[@]}")
echo "Installing ${missing[*]}" >&2
"${apt[@]}" update
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
