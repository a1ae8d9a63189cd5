# shellcheck shell=bash disable=SC2034,SC2154 # The variables are shared with scripts/verbs/checks.
# Links, endpoints and programs on a sound network.

# Among them: a sleeper woken by each completion event, and a wrong key, range or right refused by the device.
links() {
    for drivers in rxe,rxe library,library rxe,library; do
        carried "link tests, $drivers" 10000 env RINGFAB_TEST_VERBS=$drivers \
            timeout 200 "$LINK_TESTS" --color never verbs::tests::{stream,transfers,handshake}
    done
    grep -E 'wakes_a_sleeper|wrong_key|^test result' "$output"
}

endpoints() {
    for driver in rxe library; do
        carried "endpoint tests, $driver" 3072 env RINGFAB_TEST_GUEST=1 FI_RINGFAB_VERBS_DRIVER=$driver \
            timeout 200 "$ENDPOINT_TESTS" --color never --test-threads 1
    done
    grep '^test ' "$output"
}

# conformance DRIVERS plain|hooked: every case, on reliable and on connected endpoints.
conformance() {
    carried "conformance, $1" 10000 env RINGFAB_TEST_VERBS="$1" RINGFAB_TEST_TRANSPORTS=verbs RINGFAB_TEST_SLOW=1 \
        timeout 900 "$CONFORMANCE" --color never --skip udp/ "/$2/"
    says "conformance, $1, $2" '^test result: ok. [1-9]'
}

conformance_rxe() { conformance rxe plain; }
conformance_library() { conformance library plain; }
conformance_mixed() { conformance rxe,library hooked; }

fi_pingpong_pair() {
    export FI_PROVIDER_PATH=$BUILT FI_RINGFAB_TRANSPORTS=verbs
    timeout 120 fi_pingpong -p ringfab -e "$1" -c -I 5 -S "$2" -B "$3" &
    until_true is_listening "$3"
    timeout 120 fi_pingpong -p ringfab -e "$1" -c -I 5 -S "$2" -P "$3" 127.0.0.1 && wait $!
}

programs() {
    for driver in rxe library; do
        carried "pingpong, $driver" 512 env FI_RINGFAB_VERBS_DRIVER=$driver "${pingpong[@]}" --size 8,4K,256K
    done
    for operation in write read; do
        carried "pingpong --op $operation" 256 "${pingpong[@]}" --op $operation --size 8,256K
    done
    serve library 192.0.2.1:7001
    for wait in block epoll; do
        carried "pingpong --wait $wait, from rxe to library" 512 "${pingpong[@]}" --wait $wait --size 8,256K 192.0.2.1:7001
    done
    stop "$server"
    (carried "fi_pingpong, rdm" 2560 fi_pingpong_pair rdm 262144 7002)
    (carried "fi_pingpong, msg" 160 fi_pingpong_pair msg 16384 7003)
}

# Each side must find its device by its socket's address.
two_devices() {
    local counters=/sys/class/infiniband/rxe2/ports/1/hw_counters
    lay_cable
    serve library 198.51.100.2:7005
    carried "pingpong between two devices" 512 env FI_RINGFAB_IFACE=cable1 "${pingpong[@]}" --size 8,256K 198.51.100.2:7005
    stop "$server"
    (($(cat /sys/class/net/cable2/statistics/rx_bytes) > 1 << 18)) || fail "the packets did not cross the cable"
    ip link del cable1
}

deaths() {
    local client port=7010
    for driver in rxe library; do
        port=$((port + 1))
        local long_run=(env FI_RINGFAB_VERBS_DRIVER="$driver" "$ringfab" pingpong --transport verbs --wait block
            --time 60 --size 256K "192.0.2.1:$port")
        serve $driver 192.0.2.1:$port

        "${long_run[@]}" &>"$output" &
        until_true has_passed $(($(packets) + 1000))
        stop $!
        carried "$driver: a server outlives a killed client" 512 "${pingpong[@]}" --size 256K 192.0.2.1:$port

        timeout 40 "${long_run[@]}" &>"$output" &
        client=$!
        until_true has_passed $(($(packets) + 1000))
        stop "$server"
        wait $client && fail "the client of a killed server succeeded"
        # If it dies between two round trips, the next send dials again.
        says "$driver: a killed server is reported" 'died or reset|send: nothing listens'
    done
}

without_libibverbs() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    unshare -m sh -c 'mount --bind /dev/null /usr/lib/*/libibverbs.so.1 && exec "$@"' sh "$@"
}

refusals() {
    with_locked_memory 64 "${pingpong[@]}" --size 8 &>"$output" && fail "pingpong ran with 64 KiB of locked memory"
    says "too little locked memory" 'ulimit -l'
    carried "messages too long to lock are copied" 2048 with_locked_memory 1024 "${pingpong[@]}" --size 1M

    quietly without_libibverbs env FI_RINGFAB_VERBS_{DRIVER=library,DEVICE=rxe0} "$ringfab" info
    says "libibverbs is missing" 'verbs.*libibverbs.so.1'
    carried "the rxe driver needs no library" 100 without_libibverbs "${pingpong[@]}" --size 64K

    quietly env FI_RINGFAB_VERBS_DRIVER=mlx5 FI_RINGFAB_VERBS_DEVICE=rxe0 "$ringfab" info
    says "mlx5dv loads" 'verbs.*not an mlx5 device'
    quietly env FI_RINGFAB_VERBS_GID=9 "$ringfab" info
    says "an unused GID" 'verbs.*rxe0 port 1 has no GID 9'
    carried "device, port and GID by name, over IPv6" 100 env FI_RINGFAB_VERBS_{DEVICE=rxe0,PORT=1,GID=0} \
        "${pingpong[@]}" --size 64K
}
