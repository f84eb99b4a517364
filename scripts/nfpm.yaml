# The .deb and the .rpm. scripts/dist.sh runs nfpm in the tree that it also packs as the tarball.
name: cudaguard
arch: ${ARCH}
version: ${VERSION}
section: devel
priority: optional
maintainer: The cudaguard authors
license: Apache-2.0
homepage: https://github.com/cudaguard/cudaguard
description: |
  flight recorder and guard for GPU memory
  Put it in front of any CUDA program, with no change to the code. When the
  program runs out of memory, it says why and names the line. Give it a quota,
  and the job that overspends is the one that fails.
contents:
  - {src: bin/cudaguard, dst: /usr/bin/cudaguard}
  - {src: lib/cudaguard, dst: /usr/lib/cudaguard, type: tree}
  - {src: libexec/cudaguard, dst: /usr/libexec/cudaguard, type: tree}
  - {src: share/doc/cudaguard, dst: /usr/share/doc/cudaguard, type: tree}
  - {src: share/doc/cudaguard/LICENSE, dst: /usr/share/doc/cudaguard/copyright, packager: deb}
  - {src: share/man/man1/cudaguard.1.gz, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/cudaguard, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/cudaguard.fish, dst: /usr/share/fish/vendor_completions.d/}
  - {src: share/zsh/site-functions/_cudaguard, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: share/zsh/site-functions/_cudaguard, dst: /usr/share/zsh/site-functions/, packager: rpm}
overrides:
  deb:
    depends: [libc6 (>= 2.28)]
  rpm:
    depends: [glibc >= 2.28]
rpm:
  buildhost: localhost
