# The simulated GPU, and the real software that runs on it.

.PHONY: sim
sim: ## Build the simulated GPU into build/sim
	@$(MAKE) -s -C testdata/simgpu OUT=../../build/sim
