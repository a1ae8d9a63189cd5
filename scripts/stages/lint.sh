#!/usr/bin/env bash
# Format, lints, every feature set, the rustdoc and the shell scripts.
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/bare-metal.sh
. scripts/bare-metal.sh

need_packages shellcheck
git ls-files -z '*.sh' .ci/run scripts capi examples/firmware | sort -zu | xargs -0 grep -lZE '^#!.*sh$|^# shellcheck shell' | xargs -0 shellcheck -x

need_packages python3-venv
tools=$CACHE/python-lint/bin
[ -x "$tools/pip" ] || python3 -m venv "$CACHE/python-lint"
"$tools/pip" install -q --disable-pip-version-check ruff==0.17.5 mypy==2.4.1
"$tools/ruff" check -q --no-cache scripts/api
"$tools/ruff" format -q --no-cache --diff scripts/api
"$tools/mypy" --strict --cache-dir "$TARGET/mypy" scripts/api

cargo fmt --all --check
cargo fmt --manifest-path capi/Cargo.toml --check
cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --all-features --no-deps

for features in std std,tokio bytes memmap2 std,defmt,smoltcp; do
    cargo check --locked -p ringfab --no-default-features --features "$features"
done
cargo clippy --locked -p ringfab-cipher --all-targets -- -D warnings
need_bare_metal
for features in '' defmt smoltcp; do
    cargo clippy --locked -p ringfab --no-default-features --features "$features" \
        "${BARE_METAL_TARGETS[@]/#/--target=}" -- -D warnings
done
for features in minimal atomics,budget,dma,triggers; do
    cargo clippy --locked --manifest-path capi/Cargo.toml --target-dir "$TARGET" --target "${BARE_METAL_TARGETS[0]}" \
        --features "$features" -- -D warnings
done
