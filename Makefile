# Each target installs what it needs into .env/ first, without root.
#
#   make build         build/bin/fuseline-server and build/bin/fuseline
#   make demo          classify handwritten digits on a server of its own, then load it
#   make test          build everything and run the tests
#   make package       build/fuseline-VERSION-PLATFORM.tar.gz, which runs wherever it is unpacked
#   make test-package  unpack that, and serve from it
#   make test-asan     the tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   make test-tsan     the server's tests under ThreadSanitizer
#   make test-deploy   check deploy/ with Helm, a Kubernetes control plane and Prometheus
#   make oclgrind      run the kernels in a simulator that finds stray accesses and races
#   make soak          twenty minutes of mixed requests, reloads and faults, with every answer checked
#   make fuzz          run each of FUZZERS for FUZZ_SECONDS
#   make lint          check formatting, and run the linters
#   make format        reformat the sources, and copy the API's schema into the Python SDK
#   make gpu-archive   pack the programs, tests and benchmarks for a GPU host

BUILD := build
BIN := $(BUILD)/bin
FOLDERS := bench client demo files graph kernels proto server tests worker
SOURCES = $(shell find $(FOLDERS) -name '*.cc' -o -name '*.h' -o -name '*.cl')
PACKED := fuseline-server fuseline fuseline-tests fuseline-bench fuseline-demo fuseline-echo

export PATH := $(CURDIR)/.env/bin:$(PATH)
# Clones share compiled objects, although each has its own paths and its own copy of the compiler.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_COMPILERCHECK := %compiler% --version

.PHONY: build all demo test package test-package test-asan test-tsan test-deploy oclgrind soak \
  fuzz lint format gpu-archive env
.NOTPARALLEL:

build: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target fuseline-server fuseline

all: $(BUILD)/build.ninja
	cmake --build $(BUILD)

demo: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target fuseline-server fuseline-demo
	$(BIN)/fuseline-demo

test: all
	tools/test-shards $(BIN)/fuseline-tests
	pytest --bin-dir=$(BIN) tests/tool

package: build
	tools/package $(BUILD)

test-package: package
	pytest --bin-dir=$(BIN) tests/tool/package_checks.py

test-asan: $(BUILD)/asan/build.ninja
	cmake --build $(<D)
	tools/sanitized-tests $(<D)

# The files left out are about arithmetic, file formats and scripts.
test-tsan: $(BUILD)/tsan/build.ninja
	cmake --build $(<D) --target fuseline fuseline-tests
	tools/sanitized-tests $(<D) $(patsubst %,--ignore=tests/tool/test_%.py,benchmark bootstrap \
	  commands graph_files npy_files onnx_import onnx_operators operators)

# These tests get a network of their own, with nothing but loopback.
DEPLOY_TOOLS := $(CURDIR)/.tools/deploy
test-deploy: all .tools/deploy/environment.yml
	PATH="$(abspath $(BIN)):$(DEPLOY_TOOLS)/bin:$$PATH" \
	  bwrap --dev-bind / / --unshare-user --unshare-net --die-with-parent pytest tests/deploy

.tools/deploy/environment.yml: tests/deploy/environment.yml
	cmp -s $< $@ || { tools/micromamba create --yes --prefix "$(DEPLOY_TOOLS)" --file $< && \
	                  tests/deploy/fetch-promtool "$(DEPLOY_TOOLS)/bin/promtool"; }
	cp $< $@

# oclgrind reports to its log, and exits with the tests' own status. At its default level of
# optimisation, its compiler makes 128-bit integers that it cannot run.
oclgrind: all
	XDG_CACHE_HOME=$(CURDIR)/$(BUILD)/oclgrind oclgrind --data-races --build-options -O2 \
	  --log $(BUILD)/oclgrind.log $(BIN)/fuseline-tests --gtest_filter='SmallShapes*'
	! grep . $(BUILD)/oclgrind.log

soak: all
	SOAK_SECONDS=1200 $(BIN)/fuseline-tests --gtest_filter='Soak.*'

FUZZERS := request plan onnx npy
FUZZ_SECONDS := 60
fuzz: $(BUILD)/build.ninja $(BUILD)/fuzz/build.ninja
	cmake --build $(BUILD) --target fuseline-fuzz-seeds
	$(BIN)/fuseline-fuzz-seeds demo/digits/graph.json $(BUILD)/fuzz/corpus
	python tests/fuzz/seeds.py $(BUILD)/fuzz/corpus
	cmake --build $(BUILD)/fuzz --target $(addprefix fuzz-,$(FUZZERS))
	printf '%s\n' $(FUZZERS) | xargs -n1 -P"$$(nproc)" tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS)

lint: all
	clang-format --dry-run --Werror $(SOURCES)
	ruff format --check
	ruff check
	mypy
	printf '%s\n' $(filter %.cc,$(SOURCES)) | xargs -n1 -P"$$(nproc)" clang-tidy --quiet -p $(BUILD)

format: env
	clang-format -i $(SOURCES)
	protoc -Iproto --include_imports -o client/python/fuseline/api.binpb fuseline/v1/service.proto
	ruff check --select I --fix
	ruff format

gpu-archive: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target $(PACKED)
	tools/gpu-archive $(BUILD)/fuseline-gpu.tar.gz $(addprefix $(BIN)/,$(PACKED)) \
	  $(BIN)/libfuseline-faults.so .env/lib/libclblast.so

env: .env/environment.yml

# The copy records what is installed. Packages keep their old timestamps, so Ninja notices new ones
# only if it loses its log.
.env/environment.yml: environment.yml
	cmp -s $< $@ || { tools/micromamba create --yes --prefix "$(CURDIR)/.env" --file $< && \
	                  rm -f $(BUILD)/.ninja_log $(BUILD)/*/.ninja_log; }
	cp $< $@

$(BUILD)/build.ninja: .env/environment.yml CMakePresets.json
	cmake --preset default -B $(BUILD)

$(BUILD)/%/build.ninja: .env/environment.yml CMakePresets.json
	cmake --preset $* -B $(@D)
