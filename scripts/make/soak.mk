.PHONY: soak test-race

soak: library ## Run the long form of each campaign of faults, and the fuzzers
	@scripts/soak.sh

# The detector cannot start under the limit on address space that one script sets.
test-race: library ## Run the Go tests, and the command that they start, under the race detector
	GOFLAGS="-race $$(go env GOFLAGS)" go test -timeout 30m -skip Scripts/cramped $(TESTFLAGS) ./cgo/... ./store ./control/... ./cmd/...
