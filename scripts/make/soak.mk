.PHONY: soak test-race

soak: library ## Run the long form of each campaign of faults, and the fuzzers
	@scripts/soak.sh

test-race: library ## Run the Go tests, and the command that they start, under the race detector
	GOFLAGS="-race $$(go env GOFLAGS)" go test $(TESTFLAGS) ./cgo/... ./store ./control/... ./cmd/...
