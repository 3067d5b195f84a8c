#!/usr/bin/env bash
# The steps of `make test` that take more than a line.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/env.sh

check_python() {
    local files
    mapfile -t files < <(find . \( -name '.?*' -o -name target -o -name gpu-bundle \) -prune -o -regex '.*\.pyi?' -print)
    ((${#files[@]})) || return 0
    scripts/setup.sh python
    PATH=$PATH:$PERENNIAL_CACHE/python/bin
    ruff check --no-cache "${files[@]}"
    ruff format --no-cache --check "${files[@]}"
    # `check_wheel` checks the types of the Python package and of what uses it.
    mapfile -t files < <(printf '%s\n' "${files[@]}" | grep -v '^\./\(benches/\)\?python/')
    # The scripts' own dependencies, PyTorch among them, are too large to install for this.
    mypy --disallow-untyped-defs --ignore-missing-imports --cache-dir "$PERENNIAL_OUT/mypy" "${files[@]}"
}

# Builds the Python package's wheel, installs it in an environment of its own, and tests it there.
# That has no PyTorch or CuPy, so pytest lists the tests that need them as skipped.
check_wheel() {
    local out=$PERENNIAL_OUT/wheel
    [[ -x $out/env/bin/maturin ]] || {
        python3 -m venv "$out/env"
        "$out/env/bin/pip" install --quiet --no-compile --disable-pip-version-check maturin mypy
    }
    PATH=$out/env/bin:$PATH
    rm -f "$out"/*.whl
    cd python
    maturin build --quiet --locked --out "$out"
    pip uninstall --quiet --yes perennial 2>/dev/null
    pip install --quiet --no-compile --disable-pip-version-check "$(echo "$out"/*.whl)[test]"
    mypy --strict --ignore-missing-imports --allow-subclassing-any --no-warn-return-any \
        --cache-dir "$out/mypy" perennial examples ../benches/python
    # Without the stub, it is as on a machine that has no driver.
    perennial_driver >/dev/null || unset LD_LIBRARY_PATH
    pytest --quiet -p no:cacheprovider
}

# Prints the GPUs for which a module must assemble. All share one scheduler, so one of them stands for the rest
# on the oldest GPU and the newest. `check_warps` has Hopper.
architectures() {
    local target
    target=$(awk '$1 == ".target" { sub(/sm_/, "", $2); print $2; exit }' "$1")
    if [[ $target == *a ]] || ((target > 87)); then echo "sm_$target"; else echo sm_87; fi
    [[ $1 != */module.ptx ]] || echo sm_75 sm_120
}

check_ptxas() {
    scripts/setup.sh ptxas
    local ptxas module architecture modules=("$PERENNIAL_PTX_DIR"/*.ptx)
    ptxas=$(perennial_tool ptxas)
    if [[ ! -e ${modules[0]} ]]; then
        echo "error: $PERENNIAL_PTX_DIR has no PTX. Run \`make ptx\` first." >&2
        return 1
    fi
    for module in "${modules[@]}"; do
        for architecture in $(architectures "$module"); do
            printf '%s\0' "-arch=$architecture" "$module"
        done
    done | xargs -0 -n 2 -P "$(nproc)" "$ptxas" -O0 -o /dev/null
    echo "ptxas: ${#modules[@]} modules assemble."
    check_warps "$ptxas"
}

# See "Keeping warps together" in docs/toolchain.md. What it finds holds for one assembler.
check_warps() {
    local nvdisasm module cubin=$PERENNIAL_OUT/warps.cubin
    if [[ $("$1" --version) != *"release $PERENNIAL_CUDA_VERSION,"* ]] || ! nvdisasm=$(perennial_tool nvdisasm); then
        echo "Warps: NOT CHECKED, as that takes ptxas $PERENNIAL_CUDA_VERSION and nvdisasm."
        return
    fi
    local modules=(module cg corners diamond newton numerics partitions)
    printf '%s\n' "${modules[@]}" |
        xargs -P "$(nproc)" -I{} "$1" -arch=sm_90 -e perennial_resident -o "$cubin.{}" "$PERENNIAL_PTX_DIR/{}.ptx"
    for module in "${modules[@]}"; do
        "$nvdisasm" -c "$cubin.$module" >"$cubin.sass"
        if grep -q 'BRA\.DIV' "$cubin.sass"; then
            echo "error: ptxas cannot see that warps stay together in $module.ptx (docs/toolchain.md)." >&2
            return 1
        fi
        if grep -qwE 'LDL|STL' "$cubin.sass"; then
            echo "error: the resident kernel of $module.ptx spills, or keeps an array in local memory." >&2
            return 1
        fi
    done
    echo "Warps: ptxas sees that they stay together, and needs no local memory."
    check_baselines "$1"
}

# The benchmarks' rivals are not to be starved of registers.
check_baselines() {
    local ptx=$PERENNIAL_PTX_DIR/module.ptx kernels
    kernels=$(grep -oP '\.entry \Kperennial_task_\d+' "$ptx" | paste -sd,)
    "$1" -arch=sm_90 -e "$kernels" --warn-on-spills --warning-as-error -o /dev/null "$ptx"
    echo "Baselines: no kernel spills."
}

check_loom() {
    local log=$PERENNIAL_OUT/loom/log
    mkdir -p "$PERENNIAL_OUT/loom"
    # The host's models are short, and optimising its crate would take far longer than they do.
    RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=$PERENNIAL_OUT/loom \
        cargo test --release --config profile.release.package.perennial-device.debug-assertions=true \
        --config profile.release.package.perennial.opt-level=0 \
        -p perennial-device -p perennial --lib loom_ | tee "$log"
    if ! grep -q '^test result: ok\. [1-9]' "$log"; then
        echo "error: no loom model ran." >&2
        return 1
    fi
}

# Runs the device compiler's cargo with the standard library built from source, so that no target
# need be installed.
# Cargo has no other way to be given source from outside the sysroot than this variable.
cross() {
    local rustc
    rustc=$(perennial_rustc) || true
    __CARGO_TESTS_ONLY_SRC_ROOT=$(perennial_rust_src "$rustc") RUSTC_BOOTSTRAP=1 \
        PATH=$("$rustc" --print sysroot)/bin:$PATH CARGO_TARGET_DIR=$PERENNIAL_OUT/cross cargo "$@"
}

check_clippy_ptx() {
    local clippy=(clippy --target nvptx64-nvidia-cuda -Zbuild-std=core
        -p perennial-shared -p perennial-device -p perennial -p perennial-tasks -- -D warnings)
    export RUSTFLAGS=-Ctarget-cpu=sm_70
    cross "${clippy[@]}"
    cross "${clippy[@]}" --cfg perennial_checked
}

check_aarch64() {
    cross check --target aarch64-unknown-linux-gnu -Zbuild-std -p perennial --features cuda
}

case ${1:-} in
python | wheel | ptxas | loom | clippy-ptx | aarch64) "check_${1/-/_}" ;;
*)
    echo "usage: $0 python|wheel|ptxas|loom|clippy-ptx|aarch64" >&2
    exit 2
    ;;
esac
