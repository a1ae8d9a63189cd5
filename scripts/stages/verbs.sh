#!/usr/bin/env bash
# Checks the mlx5 format on the host, and the verbs transport on Soft-RoCE in a guest.
# shellcheck source=scripts/common.sh
source scripts/common.sh
need_packages gcc libc6-dev libibverbs-dev valgrind libfabric-bin jq

# Builds with cargo's arguments, and prints the path of the test program whose target has the first argument's name.
test_program() {
    local name=$1
    shift
    cargo test --profile quick --no-run --message-format json-render-diagnostics "$@" |
        jq -er --arg name "$name" 'select(.target.name == $name and .profile.test) | .executable'
}

cargo build --profile quick -p ringfab-cli -p ringfab-ofi
link_tests=$(test_program ringfab_drivers -p ringfab-drivers --features std --lib)
header_tests=$(test_program verbs_headers -p ringfab-drivers --features std --test verbs_headers)
conformance=$(test_program conformance -p ringfab --test conformance)

echo "-- the mlx5 format: against the headers, on the software device, and its cost"
timeout 120 "$header_tests" -q
timeout 120 "$link_tests" -q verbs::
scripts/verbs/barriers
cargo bench -q -p ringfab-drivers --bench verbs_post

"$TARGET/quick/ringfab" info | grep -E '^ *verbs' || fail "ringfab info says nothing of verbs"

# Each guest has one CPU, so two run side by side.
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
in_guest() {
    scripts/verbs/guest env BUILT="$TARGET/quick" LINK_TESTS="$link_tests" CONFORMANCE="$conformance" \
        scripts/verbs/checks "$@"
}
in_guest conformance >"$logs/conformance" 2>&1 &
second=$!
status=0
in_guest links programs two_devices deaths refusals || status=$?
wait "$second" || status=$?
cat "$logs/conformance"
[ "$status" = 0 ] || fail "a check in the guest ended with status $status"
