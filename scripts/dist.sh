#!/usr/bin/env bash
# Builds a tarball, a .deb and an .rpm for each machine into dist/. `make dist` runs it, after building the
# bin/cudaguard that writes the man page and the completions.
#
#   [VERSION=1.2.3] dist.sh amd64|arm64...
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

# Every file gets the commit's time, so that a commit always gives the same packages.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
if [ -z "${VERSION:-}" ]; then
    VERSION=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null) ||
        VERSION=0.0.0-$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).g$(git rev-parse --short HEAD)
fi
export VERSION=${VERSION#v}
nfpm=$(scripts/install-nfpm.sh)/bin/nfpm

# The library loads on glibc 2.17, and the programs run on 2.28.
build_programs() {
    local library_cc programs_cc
    library_cc=$(scripts/compiler.sh "$arch" 2.17)
    programs_cc=$(scripts/compiler.sh "$arch" 2.28)
    CC=$library_cc go run ./scripts/buildlib -arch "$arch" -release "$work"
    install -D -m 644 "$work/libcudaguard.so" "$tree/lib/cudaguard/libcudaguard.so"
    (
        export CGO_ENABLED=1 GOARCH=$arch CC=$programs_cc
        go build -trimpath -buildvcs=false -overlay "$work/overlay.json" -ldflags "-s -w -X main.version=$VERSION" \
            -o "$tree/bin/cudaguard" ./cmd/cudaguard
        scripts/build-probe.sh "$tree/libexec/cudaguard/cudaguard-probe" -trimpath -buildvcs=false -ldflags "-s -w"
    )
}

# put FILE: writes standard input to a file of the tree.
put() {
    install -D -m 644 /dev/stdin "$tree/$1"
}

add_manual() {
    bin/cudaguard man | gzip -9n | put share/man/man1/cudaguard.1.gz
    bin/cudaguard completion bash | put share/bash-completion/completions/cudaguard
    bin/cudaguard completion zsh | put share/zsh/site-functions/_cudaguard
    bin/cudaguard completion fish | put share/fish/vendor_completions.d/cudaguard.fish
    git ls-files LICENSE README.md docs deploy | while read -r file; do
        put "share/doc/cudaguard/$file" <"$file"
    done
    add_licences
}

# The programs hold other people's code, whose licences ask to go with it.
add_licences() {
    go list -tags cuda -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... |
        sort -u | cat - <(echo "Go $(go env GOROOT)") <(echo uPlot control/page/web/uplot) | while read -r module folder; do
        printf '\n==== %s ====\n\n' "$module"
        find "$folder" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\|patents\)[^/]*' -print0 |
            sort -z | xargs -0r cat
    done | put share/doc/cudaguard/THIRD-PARTY
}

mkdir -p dist
rm -f dist/cudaguard*
for arch; do
    name=cudaguard-$VERSION-linux-$arch
    work=$PWD/build/dist/$arch
    tree=$work/$name
    rm -rf "$work"
    mkdir -p "$tree"
    build_programs
    add_manual
    tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$name" |
        gzip -n >"dist/$name.tar.gz"
    for format in deb rpm; do
        (cd "$tree" && ARCH=$arch "$nfpm" package -f "$OLDPWD/scripts/nfpm.yaml" -p "$format" -t "$OLDPWD/dist" >/dev/null)
    done
done
(cd dist && sha256sum cudaguard* >SHA256SUMS)
ls -1 dist/*
