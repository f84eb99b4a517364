# `make help` lists the targets. Those beyond building and testing are in scripts/make.

# go-nvml's headers warn about their own deprecated functions.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: all library bin/cudaguard test test-tools help clean

all: bin/cudaguard ## Build bin/cudaguard, with the library embedded

library:
	@go run ./scripts/buildlib

bin/cudaguard: library
	go build -o $@ ./cmd/cudaguard

test: library ## Run the tests that need only Go, a C compiler and make
	go test $(TESTFLAGS) ./...

test-tools: library ## Run the tests that need the programs in scripts/packages.txt
	scripts/test-tagged.sh tools $(TESTFLAGS)

clean: ## Remove what was built
	rm -rf bin build dist shim/prebuilt/*.so

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 16

include $(wildcard scripts/make/*.mk)
