.PHONY: demo

demo: bin/cudaguard sim ## Run a leaking CUDA program under the guard, and dump its live set
	@scripts/demo.sh
