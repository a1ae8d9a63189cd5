# shellcheck shell=bash
# MPI through resets of its connections. programs.sh sources this once it has made its two hosts.

RESETS=100

# The connections between the hosts that ringfab's ports have. The launcher's are left alone.
OURS='dst 10.0.0.0/30 and ( ( sport >= 20000 and sport < 20100 ) or ( dport >= 20000 and dport < 20100 ) )'

# reset_often JOB: has each host's kernel in turn abort the connection, once it has carried another 100 kB.
reset_often() {
    local reset host deadline=$((SECONDS + 150))
    for reset in $(seq $RESETS); do
        host=10.0.0.$((1 + reset % 2))
        await_traffic "$host" "$1" || return 1
        ip netns exec "$host" ss -HKtn state established "$OURS" >/dev/null
    done
    await_traffic "$host" "$1"
}

# await_traffic HOST JOB: fails if the job ends first, or has had its time.
await_traffic() {
    until [[ $(ip netns exec "$1" ss -Htni state established "$OURS") =~ bytes_acked:[0-9]{6} ]]; do
        [ $SECONDS -lt "$deadline" ] && kill -0 "$2" || return 1
        sleep 0.005
    done
}

# through_resets LAUNCHER...
through_resets() {
    local job status=0
    rm -f "$WORK/enough"
    "$@" "$WORK/enough" &
    job=$!
    reset_often $job || status=1
    touch "$WORK/enough"
    wait $job && return $status
}

# By the stats hook, each of the two ranks resumed after every reset.
resumed() {
    agreed 2 tcp
    printed 'resumed the link to 10.0.0.2'
    [ "$(awk -v least=$RESETS '$2 == "resumptions:" && $3 >= least' "$LOG" | wc -l)" = 2 ] ||
        refuse "not both ranks resumed $RESETS times"
}

mpi_through_resets() {
    local -x FI_RINGFAB_RESUME=on FI_RINGFAB_PORTS=20000-20099 FI_LOG_LEVEL=info
    # shellcheck disable=SC2034 # The launchers read it.
    local hosts=10.0.0.1:1,10.0.0.2:1
    run "Open MPI through $RESETS resets" through_resets \
        open_mpi_on_hosts -x FI_RINGFAB_RESUME -x FI_RINGFAB_PORTS -x FI_LOG_LEVEL -n 2 "$WORK/open-mpi-exchange"
    resumed
    run "MPICH through $RESETS resets" through_resets mpich_on_hosts -n 2 "$WORK/mpich-exchange"
    resumed
}
