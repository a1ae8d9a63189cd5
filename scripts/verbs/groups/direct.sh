# shellcheck shell=bash disable=SC2034,SC2154 # The variables are shared with scripts/verbs/checks.
# Transfers within regions. `endpoints` counts the Rust API's registrations.

direct() {
    for driver in rxe library; do
        carried "memory windows, $driver" 500 env RINGFAB_TEST_VERBS=$driver,$driver \
            timeout 200 "$LINK_TESTS" --color never verbs::tests::regions::{a_window,no_key}
        says "memory windows, $driver" '^test result: ok. 3 passed'
    done
    carried "regions through libfabric" 1920 env FI_PROVIDER_PATH="$BUILT" FI_PROVIDER=ringfab \
        FI_RINGFAB_TRANSPORTS=verbs TIME_LIMIT=200 "$BUILT/verbs-regions"
    says "regions through libfabric" '^0 registrations'
}
