#!/usr/bin/env bash
# Gathers into gpu-bundle/ all that a GPU machine with no Rust needs to test and time Perennial.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."
source scripts/env.sh

# The last bundle stays until this one is whole.
stage=$PERENNIAL_OUT/gpu-bundle
rm -rf "$stage"
mkdir -p "$stage"/{tests,examples}

targets=(--bins --examples)
if [[ -n $(echo tests/*.rs tests/*/main.r[s]) ]]; then targets+=(--test '*'); fi
cargo build --release --features cuda "${targets[@]}" --message-format=json-render-diagnostics |
    sed -nE 's/.*"target":\{"kind":\["(bin|example|test)"\][^}]*"name":"([^"]+)".*"executable":"([^"]+)".*/\1 \2 \3/p' |
    while read -r kind name path; do
        case $kind in
        bin) strip -o "$stage/$name" "$path" ;;
        example) strip -o "$stage/examples/$name" "$path" ;;
        test)
            names=$("$path" --list --ignored --format terse)
            if grep -q 'gpu: test$' <<<"$names"; then strip -o "$stage/tests/$name" "$path"; fi
            ;;
        esac
    done
[[ -x $stage/perennial ]] || {
    echo "error: cargo did not report the perennial command." >&2
    exit 1
}

cargo build --release --features cuda -p mppi -p decode
strip -o "$stage/examples/mppi" "$PERENNIAL_OUT/release/mppi"
strip -o "$stage/decode" "$PERENNIAL_OUT/release/decode"
cp examples/decode/check.py "$stage/check_decode.py"

# The second replaces the first, if there is another host compiler to be had.
scripts/outside.sh git other
strip -o "$stage/examples/outside" "$PERENNIAL_OUT/debug/my-pipeline"

if [[ -f benches/cuda/Makefile ]]; then
    scripts/setup.sh nvcc
    make -s -j "$(nproc)" -C benches/cuda NVCC="$(perennial_tool nvcc)" OUT="$PERENNIAL_OUT/peers"
    strip -o "$stage/perennial-peers" "$PERENNIAL_OUT/peers/perennial-peers"
fi

scripts/check_c.sh "$stage/c"

# The tests of the Python package find its examples and its page of the manual where the repository has them.
python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$stage/python" ./python
cp --parents python/{tests,examples}/*.py python/pyproject.toml docs/python.md benches/python/*.py "$stage"

for script in benches/*.py; do cp "$script" "$stage"; done
if [[ -n ${PERENNIAL_DATA:-} ]]; then
    mkdir "$stage/data"
    cp -RL "$PERENNIAL_DATA"/{graphs,matrices} "$stage/data"
    chmod -R u+w "$stage/data"
fi
cp scripts/run-bundle.sh "$stage/run.sh"

rm -rf gpu-bundle
mv "$stage" gpu-bundle
echo "Wrote gpu-bundle/ ($(du -sh gpu-bundle | cut -f1)). On the GPU machine, run gpu-bundle/run.sh."
