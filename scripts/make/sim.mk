# The simulated GPU, and the real software that runs on it.

.PHONY: sim test-sim test-torch check-headers check-labels

sim: ## Build the simulated GPU into build/sim
	@$(MAKE) -s -C testdata/simgpu OUT=../../build/sim

test-sim: ## Test the simulated GPU itself
	go test $(TESTFLAGS) ./testdata/rig

test-torch: library ## Install PyTorch from conda-forge, once, and run the tests that need it
	scripts/install-torch.sh
	scripts/test-tagged.sh torch $(TESTFLAGS)

check-headers: ## Compare our declarations of CUDA and NVML with NVIDIA's headers
	toolkit=$$(scripts/install-cuda-headers.sh) && \
	go run ./scripts/checkheaders -nvidia "$$toolkit/include" \
		$(addprefix testdata/simgpu/include/,cuda.h cuda_runtime_api.h nvml.h) && \
	go run ./scripts/checkheaders -nvidia "$$toolkit/include" -partial CUmemAllocationProp,CUmemPoolProps \
		$(wildcard shim/cuda.h)

check-labels: ## Run the second set of scenarios before and after their fixes
	scripts/install-torch.sh
	go test -tags labels -run TestLabels ./testdata/rig
