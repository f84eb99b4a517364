# The interpreters whose stacks are tested.

.PHONY: pythons
pythons: ## Install each supported CPython from conda-forge, once
	@scripts/install-python.sh >/dev/null

test-torch: pythons
