#!/usr/bin/env bash
# The tests that need only Rust.
# shellcheck source=scripts/common.sh
. scripts/common.sh

timeout 900 cargo test --locked --features ringfab/tokio
