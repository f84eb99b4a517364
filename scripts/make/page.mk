.PHONY: picture check-page

picture: bin/cudaguard sim ## Make docs/report.png from a leaking PyTorch job on the simulator
	@scripts/picture.sh

check-page: ## Check the types and the layout of the page's script; the only target that needs Node
	npx --yes --package typescript@5.9.3 tsc --project control/page/web/jsconfig.json
	npx --yes prettier@3.10.3 --print-width 120 --check control/page/web/*.js
