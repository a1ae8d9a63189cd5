# shellcheck shell=bash disable=SC2034,SC2154 # The variables are shared with scripts/verbs/checks.
# Devices that go, flap or cannot be opened, processes that fork, and MPI.

device_events() {
    for driver in rxe library; do
        quietly env RINGFAB_TEST_GUEST=1 FI_RINGFAB_VERBS_DRIVER=$driver \
            timeout 300 "$DEVICE_TESTS" --color never --test-threads 1
        says "deletion, flap and fork, $driver" '^test result: ok. [1-9]'
    done
    quietly env RINGFAB_TEST_VERBS=rxe,library timeout 200 "$LINK_TESTS" --color never --test-threads 1 \
        --include-ignored verbs::tests::fork a_real_devices_new_gid
    says "a forked child's links and pages, and a new GID" '^test result: ok. 4 '
}

# As in a container that was given only some of the host's devices.
missing_node() {
    local counters=/sys/class/infiniband/rxe2/ports/1/hw_counters file node
    lay_cable
    file=$(grep -lx rxe1 /sys/class/infiniband_verbs/*/ibdev)
    node=/dev/infiniband/$(basename "${file%/*}")
    rm "$node"
    quietly env FI_RINGFAB_IFACE=cable1 FI_RINGFAB_VERBS_PORT=1 "$ringfab" info
    says "a device with no node" "passed over: cannot open rxe1: $node: No such file"
    says "another is chosen" 'chosen: rxe[02] port 1'
    # The client's address is rxe1's, and rxe2 is on the server's subnet.
    serve library 198.51.100.2:7030
    carried "the next device" 256 env FI_RINGFAB_IFACE=cable1 "${pingpong[@]}" --size 8,256K 198.51.100.2:7030
    stop "$server"
    (($(cat /sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts) == 0)) || fail "rxe1 was used"
    ip link del cable1
}

# Shared memory is left out, as between hosts. The launcher's own traffic is all that TCP may carry.
mpi_job() {
    echo localhost >/proc/sys/kernel/hostname
    carried "Open MPI, 2 ranks" 8192 env FI_PROVIDER_PATH="$BUILT" FI_PROVIDER=ringfab FI_RINGFAB_IFACE=dummy0 \
        FI_RINGFAB_TRANSPORTS=tcp,verbs FI_RINGFAB_HOOKS=stats \
        timeout -k 5 300 mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
        --mca plm isolated --mca pml cm --mca mtl ofi --mca btl self -n 2 "$BUILT/open-mpi-checks"
    says "Open MPI checks its data" '^2 ranks agree'
}
