# shellcheck shell=bash disable=SC2034,SC2154 # The variables are shared with scripts/verbs/checks.
# Many peers within the usual limit on locked memory.

# many_peers DRIVER: each of 200 peers takes 20 packets and sends as many.
many_peers() {
    carried "200 peers, $1" 8000 with_locked_memory 8192 env RINGFAB_TEST_GUEST=1 FI_RINGFAB_VERBS_DRIVER="$1" \
        timeout 400 "$SCALE_TESTS" --color never --nocapture
    says "200 peers within 8 MiB, $1" '200 peers on verbs: VmPin'
}

scale_rxe() { many_peers rxe; }
scale_library() { many_peers library; }
