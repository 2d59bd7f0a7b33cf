PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-browser screenshot lint proto benchmark benchmark-paths pins clean

demo: .venv/.run
	$(BIN)/betahat demo

test: .venv/.test
	$(BIN)/pytest

# These two need Chromium.
test-browser: .venv/.test .venv/.browser
	$(BIN)/pytest server/browser_tests

screenshot: .venv/.test .venv/.browser
	PYTHONPATH=tests $(BIN)/python server/browser_tests/screenshot.py

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: .cache/generator/.installed
	proto/generate.sh .cache/generator

benchmark: .venv/.test .cache/mlserver/.installed .cache/fitters/.installed
	$(BIN)/python benchmarks/predict.py
	$(BIN)/python benchmarks/fit.py

# The peers here are R's. It needs micromamba.
benchmark-paths: .venv/.test .cache/fitters/.installed .cache/r/bin/Rscript
	for family in shrinkage selection projection; do $(BIN)/python benchmarks/$$family.py || exit; done

.cache/r/bin/Rscript:
	micromamba create --yes --prefix $(CURDIR)/.cache/r --channel conda-forge r-base=4.5 r-glmnet r-jsonlite r-lars r-leaps r-pls

# Moves the pinned versions on. It needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) --upgrade pyproject.toml --group build -o requirements/run.txt
	$(PIN) --upgrade -c requirements/run.txt --group test -o requirements/test.txt
	$(PIN) --upgrade -c requirements/run.txt -c requirements/test.txt --group lint -o requirements/lint.txt
	$(PIN) --upgrade -c requirements/run.txt --group browser -o requirements/browser.txt

clean:
	rm -rf .venv .cache

.venv/.run: requirements/run.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "betahat needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements/run.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.test .venv/.lint .venv/.browser: .venv/.%: requirements/%.txt .venv/.run
	$(BIN)/pip install --quiet -r $<
	@touch $@

# The generator and each peer need versions that clash with ours, so they live apart.
.cache/%/.installed: requirements/%.txt
	$(PYTHON) -m venv .cache/$*
	.cache/$*/bin/pip install --quiet -r $<
	@touch $@
