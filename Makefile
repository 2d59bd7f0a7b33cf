PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-deploy test-browser test-clients test-interop screenshot lint lint-clients proto
.PHONY: test-envoy test-postgres benchmark pins clean

demo: .venv/.run
	$(BIN)/betahat demo

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# It needs PostgreSQL's server installed, and starts one of its own.
test-postgres: .venv/.test
	$(BIN)/pytest --postgres $(patsubst %,tests/test_%.py,replicas processes registry gates jobs access)

# The same tests, with every gRPC call made on Envoy's port.
test-envoy: .venv/.test .venv/.extras
	$(BIN)/pytest --numprocesses 2 --dist loadfile --envoy $(patsubst %,tests/test_%.py,envoy prediction inference wire \
		lifting http json access operations jobs processes)

# These two need Chromium.
test-browser: .venv/.test .venv/.browser
	$(BIN)/pytest server/browser_tests

screenshot: .venv/.test .venv/.browser
	PYTHONPATH=tests $(BIN)/python server/browser_tests/screenshot.py

# It needs micromamba, apt-get and systemd-analyze.
test-deploy: .venv/.test .venv/.extras .venv/.deploy .cache/deploy/bin/helm .cache/prometheus/usr/bin/promtool
	$(BIN)/pytest tests_deploy

.cache/deploy/bin/helm:
	micromamba create --yes --prefix $(CURDIR)/.cache/deploy --channel conda-forge kubernetes-helm=4 docker-compose=5

# conda-forge's build lacks promtool. Debian's is only unpacked, so that no service starts.
.cache/prometheus/usr/bin/promtool:
	mkdir -p .cache/prometheus
	cd .cache/prometheus && apt-get download prometheus && dpkg --extract prometheus_*.deb .

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerates every committed stub. It needs Go.
proto: .cache/generator/.installed .cache/go-generators/.installed
	PATH="$(CURDIR)/.cache/generator/bin:$(CURDIR)/.cache/go-generators:$$PATH" proto/generate.sh

.cache/go-generators/.installed: requirements/go-generators.txt
	GOBIN="$(CURDIR)/$(@D)" xargs -n 1 go install <$<
	@touch $@

# The clients in other languages. .ci/install-packages lists what they need.
LANGUAGES := cpp java go typescript
MAVEN := mvn --batch-mode --quiet --file clients/java
NPM := npm --silent --prefix clients/typescript
.PHONY: $(LANGUAGES:%=build-%) $(LANGUAGES:%=lint-%)

test-clients: .venv/.test $(LANGUAGES:%=build-%)
	$(NPM) test
	go -C clients/go test .
	$(MAVEN) surefire:test
	$(BIN)/pytest clients/conformance

lint-clients: $(LANGUAGES:%=lint-%)
	$(NPM) exec --no -- buf lint proto

build-cpp:
	cmake -S clients/cpp -B clients/cpp/build -G "Unix Makefiles" --log-level=WARNING -DBETAHAT_CONFORMANCE=ON \
		-DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_CXX_EXTENSIONS=OFF -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
	$(MAKE) --no-print-directory -C clients/cpp/build

lint-cpp: build-cpp
	cd clients/cpp && clang-format --dry-run --Werror include/betahat/* src/* examples/* test/*
	cd clients/cpp && clang-tidy --quiet --extra-arg=-std=c++17 -p build build/CMakeFiles/betahat.dir/Unity/*.cxx examples/*

build-java:
	$(MAVEN) test-compile dependency:build-classpath

lint-java: build-java
	$(MAVEN) spotless:check checkstyle:check

build-go:
	go -C clients/go build -o build/ ./...

lint-go: build-go
	! gofmt -l clients/go | grep .
	go -C clients/go vet ./...
	go -C clients/go run honnef.co/go/tools/cmd/staticcheck@v0.8.2 ./...

build-typescript: clients/typescript/node_modules/.package-lock.json
	$(NPM) run build

lint-typescript: build-typescript
	$(NPM) run lint

clients/typescript/node_modules/.package-lock.json: clients/typescript/package-lock.json
	$(NPM) ci

# Stock clients and the docs' shell commands, against a real server. It needs curl and micromamba.
test-interop: .venv/.test .cache/mlserver/.installed .cache/triton/.installed .cache/grpcurl/bin/grpcurl
	$(BIN)/pytest tests_interop

.cache/grpcurl/bin/grpcurl:
	micromamba create --yes --prefix $(CURDIR)/.cache/grpcurl --channel conda-forge grpcurl

# Each is a script in benchmarks/. Some peers are R's, which needs micromamba.
BENCHMARKS ?= predict triton fit shrinkage selection projection smoothers additive mixed neighbors discriminant svm console scale \
	everything
benchmark: .venv/.test .venv/.extras $(patsubst %,.cache/%/.installed,mlserver tritonserver fitters) .cache/r/bin/Rscript
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

.cache/r/bin/Rscript:
	micromamba create --yes --prefix $(CURDIR)/.cache/r --channel conda-forge r-base=4.5 r-glmnet r-jsonlite r-lars \
		r-leaps r-lme4 r-mgcv r-pls

# Moves the pinned versions on. It needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) --upgrade pyproject.toml --group build -o requirements/run.txt
	$(PIN) --upgrade -c requirements/run.txt --group test -o requirements/test.txt
	$(PIN) --upgrade -c requirements/run.txt -c requirements/test.txt --group lint -o requirements/lint.txt
	$(PIN) --upgrade -c requirements/run.txt --group browser -o requirements/browser.txt
	$(PIN) --upgrade -c requirements/run.txt -c requirements/test.txt pyproject.toml --all-extras -o requirements/extras.txt
	$(PIN) --upgrade -c requirements/extras.txt -c requirements/test.txt --group deploy -o requirements/deploy.txt

clean:
	rm -rf .venv .cache

.venv/.run: requirements/run.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "betahat needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements/run.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.test .venv/.lint .venv/.browser .venv/.extras .venv/.deploy: .venv/.%: requirements/%.txt .venv/.run
	$(BIN)/pip install --quiet -r $<
	@touch $@

# The generator and each peer need versions that clash with ours, so they live apart.
.cache/%/.installed: requirements/%.txt
	$(PYTHON) -m venv .cache/$*
	.cache/$*/bin/pip install --quiet -r $<
	@touch $@
