# shellcheck shell=bash
# MPI through resets of its connections. programs.sh sources this once it has made its two hosts.

RESETS=100

# The connections between the hosts that ringfab's ports have. The launcher's are left alone.
OURS='dst 10.0.0.0/30 and ( sport >= 20000 and sport < 20100 or dport >= 20000 and dport < 20100 )'

resumptions_logged() {
    grep -c 'resumed the link' "$LOG" || true
}

# Fails once the job has ended, or has had its time.
pause() {
    sleep 0.005
    [ $SECONDS -lt "$deadline" ] && kill -0 "$job"
}

# Has each host's kernel in turn abort the connections, and waits for both sides to resume in between.
reset_often() {
    local reset deadline=$((SECONDS + 150))
    until [[ $(ip netns exec 10.0.0.1 ss -Htni state established "$OURS") =~ bytes_acked:[0-9]{7} ]]; do
        pause || return 1
    done
    for reset in $(seq $RESETS); do
        ip netns exec 10.0.0.$((1 + reset % 2)) ss -HKtn state established "$OURS" >/dev/null
        until [ "$(resumptions_logged)" -ge $((2 * reset)) ]; do pause || return 1; done
    done
}

# through_resets LAUNCHER...
through_resets() {
    local job status=0
    rm -f "$WORK/enough"
    "$@" "$WORK/enough" &
    job=$!
    reset_often || status=1
    touch "$WORK/enough"
    wait $job && return $status
}

# By the stats hook, each of the two ranks resumed after every reset.
resumed() {
    agreed 2 tcp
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
