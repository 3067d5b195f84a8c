# docs/toolchain.md describes these targets.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
ENV := source scripts/env.sh &&
CHECKS := fmt python imports clippy clippy-cuda ptxas unit builder c outside wheel gpu plain
# These have target folders of their own, so they can fill the cores that the others leave idle.
APART := loom clippy-ptx aarch64

# The steps share cargo's target folder, and each uses every core.
.NOTPARALLEL:
.PHONY: run bench setup ptx test gpu-bundle decode-check package install c-header $(CHECKS) $(APART)

run:
	@$(ENV) if perennial_driver >/dev/null; then \
	    echo "Found an NVIDIA driver: building for the GPU." >&2; \
	    scripts/setup.sh rust-src libcuda; features=cuda; \
	else \
	    echo "Found no NVIDIA driver: running on the CPU." >&2; features=; \
	fi; \
	cargo run --release --features "$$features" -- run $(ARGS)

bench: setup
	@scripts/setup.sh nvcc
	$(ENV) $(MAKE) -s -C benches/cuda NVCC="$$(perennial_tool nvcc)" OUT="$$PERENNIAL_OUT/peers" && \
	cargo bench --features cuda --bench scenarios -- $(ARGS)

setup:
	@scripts/setup.sh rust-src libcuda

# Emptying the folder drops modules that are gone. The builder puts the others back.
ptx: setup
	@$(ENV) rm -f "$$PERENNIAL_PTX_DIR"/*.ptx && cargo check --features cuda && \
	mkdir -p target && cp "$$PERENNIAL_PTX_DIR/module.ptx" target/perennial.ptx
	@echo "Wrote target/perennial.ptx"

gpu-bundle: setup
	@scripts/bundle.sh

# Downloads a model, so it is not a part of `test`.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
decode-check:
	@scripts/setup.sh transformers
	$(ENV) cargo build --release -p decode && PATH=$$PERENNIAL_CACHE/transformers/bin:$$PATH \
	python3 examples/decode/check.py real "$$PERENNIAL_OUT/release/decode" "$(MODEL)"

# The C library, under $(DESTDIR)$(PREFIX).
export PREFIX ?= /usr/local
install: setup
	@scripts/install.sh "$${DESTDIR:-}$$PREFIX"

c-header: setup
	$(ENV) PERENNIAL_WRITE_HEADER=1 cargo test -p perennial-c --features cuda --test header

test: setup
	@$(ENV) cargo fetch --quiet && mkdir -p "$$PERENNIAL_OUT" && log=$$PERENNIAL_OUT/apart.log; \
	nice -n 19 $(MAKE) --no-print-directory $(APART) >"$$log" 2>&1 & \
	status=0; $(MAKE) --no-print-directory $(CHECKS) || status=$$?; \
	wait $$! || status=$$?; cat "$$log"; exit $$status
	@echo "All checks passed."

fmt:
	cargo fmt --all --check

python:
	@scripts/check.sh python

imports:
	@scripts/check_imports.py

clippy:
	cargo clippy --workspace --all-targets -- -D warnings

clippy-cuda: setup
	$(ENV) cargo clippy --workspace --all-targets --features cuda -- -D warnings

ptxas: clippy-cuda
	@scripts/check.sh ptxas

unit: setup
	@scripts/setup.sh nvcc nvrtc
	$(ENV) RUSTDOC=$(CURDIR)/scripts/rustdoc.sh cargo test --workspace --features cuda

builder: setup
	$(ENV) cargo test --workspace --features cuda --test build_script -- --ignored

c: setup
	@scripts/check_c.sh

outside: setup
	scripts/outside.sh git other

# Slow, so it is for releases and not a part of `test`.
package:
	scripts/outside.sh archives install

gpu: setup
	@$(ENV) if perennial_driver >/dev/null; then \
	    cargo test --workspace --features cuda --tests -- --ignored --test-threads=1 gpu; \
	else \
	    echo "GPU tests: NOT RUN, as there is no NVIDIA driver."; \
	fi

# What a user with nothing but Rust gets.
plain:
	env -u CUDA_LIBRARY_PATH cargo run -- run

loom:
	@scripts/check.sh loom

wheel clippy-ptx aarch64: setup
	@scripts/check.sh $@
