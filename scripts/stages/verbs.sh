#!/usr/bin/env bash
# Checks the mlx5 format on the host, and the verbs transport on Soft-RoCE in a guest.
# VERBS_GROUPS names some of the checks in scripts/verbs/groups, to run those alone.
# shellcheck source=scripts/common.sh
source scripts/common.sh
need_packages gcc libc6-dev libibverbs-dev valgrind libfabric-bin libfabric-dev jq openmpi-bin libopenmpi-dev

cargo build --locked -p ringfab-cli -p ringfab-ofi
built=$(cargo test --locked --no-run --message-format json-render-diagnostics -p ringfab -p ringfab-drivers \
    --lib --test conformance --test verbs_devices --test verbs_guest --test verbs_headers --test verbs_scale)
program() {
    jq -r --arg name "$1" 'select(.target.name == $name and .profile.test) | .executable' <<<"$built" | grep . ||
        fail "cargo built no test program $1"
}
link_tests=$(program ringfab_drivers)
header_tests=$(program verbs_headers)
endpoint_tests=$(program verbs_guest)
device_tests=$(program verbs_devices)
scale_tests=$(program verbs_scale)
conformance=$(program conformance)
mpicc.openmpi -O1 ofi-plugin/tests/mpi/checks.c -o "$TARGET/debug/open-mpi-checks"
cc -O1 -Wall -Werror -Iofi-plugin/tests/c scripts/verbs/regions.c ofi-plugin/tests/c/harness.c -lfabric -pthread \
    -o "$TARGET/debug/verbs-regions"

in_guest() {
    scripts/verbs/guest env BUILT="$TARGET/debug" LINK_TESTS="$link_tests" ENDPOINT_TESTS="$endpoint_tests" \
        DEVICE_TESTS="$device_tests" SCALE_TESTS="$scale_tests" CONFORMANCE="$conformance" scripts/verbs/checks "$@"
}
if [ -n "${VERBS_GROUPS:-}" ]; then
    read -ra groups <<<"$VERBS_GROUPS"
    in_guest "${groups[@]}"
    exit
fi

echo "-- the mlx5 format: against the headers, and its cost"
timeout 120 "$header_tests" -q
scripts/verbs/barriers
cargo bench -q -p ringfab-drivers --bench verbs_post

"$TARGET/debug/ringfab" info | grep -E '^ *verbs' || fail "ringfab info says nothing of verbs"

# Each guest has one CPU, so two run side by side.
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
in_guest conformance_rxe conformance_library two_devices bad_networks missing_node mpi_job scale_library \
    >"$logs/conformance" 2>&1 &
second=$!
status=0
in_guest links endpoints direct programs deaths refusals device_events conformance_mixed scale_rxe || status=$?
wait "$second" || status=$?
cat "$logs/conformance"
[ "$status" = 0 ] || fail "a check in the guest ended with status $status"
