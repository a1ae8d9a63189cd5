#!/usr/bin/env bash
# Real processes under faults and load, and the sanitizers.
# shellcheck source=scripts/common.sh
source scripts/common.sh

need_packages iproute2 valgrind

timeout 900 cargo test -q --test huge_message

# These make network namespaces and change users. Only the test programs run as root, not cargo.
runner=(env)
[ "$(id -u)" = 0 ] || runner=(sudo --preserve-env)
timeout 900 cargo test --config "target.'cfg(all())'.runner='${runner[*]}'" --test isolation --test faults

scripts/ordinary-user

scripts/sanitize address
scripts/sanitize thread
