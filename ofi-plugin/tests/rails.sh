# shellcheck shell=bash
# MPI through a cut rail. programs.sh sources this once it has made its two hosts.

# A second and a third way between the hosts.
add_rails() {
    local rail host
    for rail in 1 2; do
        ip -n 10.0.0.1 link add rail$rail type veth peer name rail$rail netns 10.0.0.2
        for host in 1 2; do
            ip -n 10.0.0.$host address add 10.0.$rail.$host/24 dev rail$rail
            ip -n 10.0.0.$host link set rail$rail up
            tc -n 10.0.0.$host qdisc add dev rail$rail root tbf rate 400mbit burst 64k latency 20ms
        done
    done
}

sent_on() {
    ip netns exec 10.0.0.1 cat "/sys/class/net/$1/statistics/tx_bytes"
}

# carries_more RAIL: waits until it has carried several long messages.
carries_more() {
    local goal=$(($(sent_on "$1") + 8000000)) deadline=$((SECONDS + 60))
    while [ "$(sent_on "$1")" -lt $goal ]; do
        [ $SECONDS -lt $deadline ] || { echo "$1 carries nothing" && return 1; }
        sleep 0.05
    done
}

# through_a_cut_rail LAUNCHER...
through_a_cut_rail() {
    local job status=0
    rm -f "$WORK/enough"
    "$@" "$WORK/enough" &
    job=$!
    carries_more rail1 && ip -n 10.0.0.2 link set rail1 down && carries_more rail2 &&
        ip -n 10.0.0.2 link set rail1 up && carries_more rail1 || status=1
    touch "$WORK/enough"
    wait $job && return $status
}

mpi_on_rails() {
    local -x FI_RINGFAB_RAILS=rail1,rail2 FI_RINGFAB_RESUME=on
    # shellcheck disable=SC2034 # The launchers read it.
    local hosts=10.0.0.1:1,10.0.0.2:1
    add_rails
    run "Open MPI through a cut rail" through_a_cut_rail \
        open_mpi_on_hosts -x FI_RINGFAB_RAILS -x FI_RINGFAB_RESUME -n 2 "$WORK/open-mpi-exchange"
    agreed 2 tcp
    run "MPICH through a cut rail" through_a_cut_rail mpich_on_hosts -n 2 "$WORK/mpich-exchange"
    agreed 2 tcp
    ip -n 10.0.0.1 link delete rail1
    ip -n 10.0.0.1 link delete rail2
}
