#!/usr/bin/env bash
# Checks the core's lock-free protocols under loom. LOOM_MAX_PREEMPTIONS=N searches deeper than each model's default.
# shellcheck source=scripts/common.sh
source scripts/common.sh

# The flag changes every crate, so this build has a directory of its own.
export RUSTFLAGS="--cfg loom -D warnings" CARGO_TARGET_DIR=$TARGET/loom
cargo test --profile quick -p ringfab-loom-tests --lib --no-run
timeout "${RINGFAB_LOOM_SECONDS:-600}" cargo test --profile quick -p ringfab-loom-tests --lib | tee "$TARGET/loom/results"
grep -q '^test result: ok. [1-9]' "$TARGET/loom/results" || fail "no loom model ran"
