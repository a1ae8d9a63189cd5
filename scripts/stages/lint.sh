#!/usr/bin/env bash
# Format, lints, every feature set, the rustdoc and the shell scripts.
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/bare-metal.sh
. scripts/bare-metal.sh

need_packages shellcheck
git ls-files -z '*.sh' .ci/run scripts | sort -zu | xargs -0 grep -lZE '^#!.*sh$|^# shellcheck shell' | xargs -0 shellcheck -x

need_conda python-lint ruff=0.14 mypy=1.18
"$CACHE/python-lint/bin/ruff" check -q --no-cache scripts/api
"$CACHE/python-lint/bin/ruff" format -q --no-cache --diff scripts/api
"$CACHE/python-lint/bin/mypy" --strict --cache-dir "$TARGET/mypy" scripts/api

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --all-features --no-deps

for features in std std,tokio std,defmt,smoltcp; do
    cargo check --locked -p ringfab --no-default-features --features "$features"
done
need_bare_metal
for features in '' defmt smoltcp; do
    cargo clippy --locked -p ringfab --no-default-features --features "$features" \
        "${BARE_METAL_TARGETS[@]/#/--target=}" -- -D warnings
done
