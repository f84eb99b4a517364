# The packages, and the tests of what users install.

.PHONY: probe dist test-dist

ARCHES ?= amd64 arm64

probe: ## Build bin/cudaguard-probe, with which `cudaguard doctor` proves interception
	scripts/build-probe.sh bin/cudaguard-probe

dist: bin/cudaguard ## Build the tarballs, .deb and .rpm files into dist/; ARCHES=amd64 for one machine
	scripts/dist.sh $(ARCHES)

test-dist: dist ## Install each package and run it; test the library on glibc 2.17, and for arm64
	@scripts/install-sysroot.sh arm64 2.17 >/dev/null
	scripts/test-tagged.sh dist -count=1 $(TESTFLAGS)
