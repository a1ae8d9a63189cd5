#!/usr/bin/env bash
# Runs programs on the provider. The `ofi` stage builds them, and starts this in namespaces of its own.
# shellcheck source=scripts/common.sh
. scripts/common.sh

export FI_PROVIDER_PATH=$WORK/providers FI_PROVIDER=ringfab FI_RINGFAB_IFACE=lo
LOG=$WORK/log
ip link set lo up

# run TITLE COMMAND...: the command must succeed. Its output is left in $LOG.
run() {
    local started=$SECONDS
    title=$1
    shift
    "$@" >"$LOG" 2>&1 || refuse "it ended with status $?"
    echo "$title ($((SECONDS - started)) s)"
}

refuse() {
    tail -n 60 "$LOG" >&2
    fail "$title: $*"
}

printed() {
    grep -Eq -- "$1" "$LOG" || refuse "its output lacks '$1'"
}

# carried TRANSPORT PROCESSES: by the stats hook, so many processes sent something through ringfab that way.
carried() {
    local senders
    senders=$(grep -Eo "ringfab\[[0-9]+\] transport $1: [1-9]" "$LOG" | cut -d' ' -f1 | sort -u | wc -l) || true
    [ "$senders" = "$2" ] || refuse "$senders processes sent over $1, not $2"
}

limited() {
    timeout -k 5 180 "$@"
}

pingpong() {
    local both=(limited env FI_RINGFAB_HOOKS=stats fi_pingpong -p ringfab -c -I 3 "$@") server
    "${both[@]}" -B 47592 &
    server=$!
    while kill -0 "$server" && [ -z "$(ss -Hltn 'sport = 47592')" ]; do sleep 0.05; done
    "${both[@]}" -P 47592 127.0.0.1 && wait "$server"
}

no_match() {
    ! FI_LOG_LEVEL=info fi_info -p ringfab "$@"
}

# warns_once VARIABLE=VALUE PATTERN: with or without a log level, fi_info prints one line that matches.
warns_once() {
    local level said
    for level in '' FI_LOG_LEVEL=warn; do
        said=$(env -u FI_LOG_LEVEL ${level:+"$level"} "$1" fi_info -p ringfab 2>&1) || true
        echo "$said"
        [ "$(grep -Ec -- "$2" <<<"$said")" = 1 ] || return 1
    done
}

lacks() {
    ! grep -Eq -- "$1" "$LOG" || refuse "its output has '$1'"
}

# listed FIELD VALUES: what fi_info printed for that field, in order.
listed() {
    [ "$(sed -n "s/^ *$1: //p" "$LOG" | uniq | xargs)" = "$2" ] || refuse "its values of $1 are not '$2'"
}

# standing_in_for_tcp VERSION
standing_in_for_tcp() {
    local -x FI_RINGFAB_ALIAS=' Tcp ' FI_PROVIDER=tcp
    run "$1: the alias hides tcp, and nothing is layered on it" fi_info
    listed provider tcp
    listed fabric ringfab
    listed domain lo
    run "$1: the settings keep their names under the alias" fi_info -e
    printed FI_RINGFAB_TRANSPORTS
    lacks FI_TCP_TRANSPORTS
    FI_LOG_LEVEL=info run "$1: the log works under the alias" fails fi_info -p tcp -d absent
    printed "nothing matches: domain_attr->name is 'absent', but .* we have lo"
    FI_RINGFAB_HOOKS=stats run "$1: an RPC library under the alias" \
        limited env -u FI_PROVIDER "$WORK/c-tests" an_rpc_library
    carried shm 1
    FI_PROVIDER=ringfab run "$1: the alias yields to FI_PROVIDER" fi_info
    listed provider ringfab
    printed 'FI_RINGFAB_ALIAS=Tcp is ignored.*FI_PROVIDER=tcp'
    FI_RINGFAB_ALIAS=udp FI_PROVIDER=ringfab run "$1: another alias is refused" fails fi_info
    printed 'FI_RINGFAB_ALIAS: "udp" .* set it to tcp'
}

fails() {
    ! "$@"
}

# domains_of_a_host VERSION
domains_of_a_host() {
    local info=(ip netns exec 10.0.0.1 env -u FI_RINGFAB_IFACE fi_info -v -t FI_EP_RDM)
    run "$1: a domain for each interface" "${info[@]}"
    listed name "eth0 ringfab docker0 ringfab lo ringfab"
    run "$1: only the best for what an MPI asks" "${info[@]}" -c FI_TAGGED
    listed src_addr fi_sockaddr_in://10.0.0.1:0
    run "$1: the domain ringfab is the best" "${info[@]}" -d ringfab
    listed src_addr fi_sockaddr_in://10.0.0.1:0
    run "$1: a domain by its name" "${info[@]}" -c FI_TAGGED -d docker0
    listed src_addr fi_sockaddr_in://172.17.0.1:0
    run "$1: an address gives its domain" "${info[@]}" -s 172.17.0.1
    listed name "docker0 ringfab"
    run "$1: a domain lacks another's address" fails "${info[@]}" -s 172.17.0.1 -d eth0
}

# under_libfabric VERSION
under_libfabric() {
    local type
    run "libfabric $1 is loaded" fi_info --version
    printed "^libfabric: $1\."
    for type in RDM MSG DGRAM; do
        run "$1: fi_info lists $type" fi_info -p ringfab -t "FI_EP_$type"
        printed '^provider: ringfab$'
        run "$1: fi_pingpong over $type" pingpong -e "${type,,}"
        if [ $type = DGRAM ]; then carried udp 2; else carried shm 2; fi
    done
    run "$1: fi_info lists the settings" fi_info -e
    printed 'FI_RINGFAB_TRANSPORTS'
    FI_RINGFAB_IFACE='eno1, lo' FI_RINGFAB_TRANSPORTS='TCP, Shm' FI_RINGFAB_PORTS=7000:7099 FI_RINGFAB_PEER_TIMEOUT=30s \
        FI_RINGFAB_UNEXPECTED_BYTES=64MB run "$1: settings as people type them" pingpong -e rdm -S 8
    run "$1: a bad value is named" warns_once FI_RINGFAB_EAGER_BYTES=lots 'FI_RINGFAB_EAGER_BYTES: "lots".*64K'
    run "$1: an absent interface is named" warns_once FI_RINGFAB_IFACE=eht0 'FI_RINGFAB_IFACE: .*eht0.*lo 127'
    run "$1: an unknown variable is named" warns_once FI_RINGFAB_IFCE=lo 'FI_RINGFAB_IFCE .*FI_RINGFAB_IFACE'
    run "$1: the log names a hint that fails" no_match -t FI_EP_DGRAM -c FI_RMA
    printed 'ringfab.*nothing matches: for FI_EP_DGRAM, caps has FI_RMA,'
    for type in rdm msg; do
        FI_HOOK=noop FI_LOG_LEVEL=trace run "$1: libfabric's noop hook on $type" pingpong -e $type -S 64
        printed 'ringfab.*Installing noop hook'
        carried shm 2
    done
    FI_HOOK=debug FI_LOG_LEVEL=trace run "$1: libfabric's debug hook" limited "$WORK/c-tests" an_entry_says_all
    printed 'ringfab.*Installing debug hook'
    standing_in_for_tcp "$1"
    run "$1: C tests" limited "$WORK/c-tests"
    FI_RINGFAB_TRANSPORTS=tcp run "$1: C tests over TCP" limited "$WORK/c-tests"
}

open_mpi() {
    limited mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
        --mca pml cm --mca mtl ofi --mca btl ofi,self --mca osc rdma \
        -x FI_PROVIDER_PATH -x FI_PROVIDER -x FI_RINGFAB_IFACE -x FI_RINGFAB_HOOKS=stats "$@"
}

mpich() {
    MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 FI_RINGFAB_HOOKS=stats limited "$CONDA/bin/mpiexec" "$@"
}

open_mpi_on_hosts() {
    open_mpi --mca plm_rsh_agent "$enter" --mca plm_rsh_no_tree_spawn 1 --host "$hosts" "$@"
}

mpich_on_hosts() {
    mpich -launcher rsh -launcher-exec "$enter" -iface switch -hosts "$hosts" "$@"
}

# agreed RANKS TRANSPORT...
agreed() {
    local ranks=$1 transport
    shift
    printed "^$ranks ranks agree"
    for transport; do carried "$transport" "$ranks"; done
}

# one_sided TITLE PROGRAM RANKS LAUNCHER...: each rank's 5,000 calls reach ringfab as what they are, and not as messages.
one_sided() {
    local library=$1 program=$2 ranks=$3 window
    shift 3
    for window in ${WINDOWS:-fixed dynamic}; do
        run "$library, a $window window, $ranks ranks" "$@" -n "$ranks" "$WORK/$program" "$window"
        printed "^$ranks ranks agree"
        awk -v ranks="$ranks" '/^ringfab/ { posted[$2] += $3 }
            END { exit !(posted["write"] >= 1000 * ranks && posted["read"] >= 1000 * ranks &&
                posted["atomic"] >= 3000 * ranks && posted["send"] + posted["inject"] < 200 * ranks) }' "$LOG" ||
            refuse "the library fell back to messages"
    done
}

# paced LAUNCHER PROGRAM PATTERN RANKS
paced() {
    run "$2, $3 over ${FI_RINGFAB_TRANSPORTS:-shm}" "$1" -n "$4" "$WORK/$2" "$3" "$WORK/flag"
    [ "$(grep -c '^rank [0-9]* is done' "$LOG")" = "$4" ] || refuse "not every rank finished"
    printed "ringfab.* transport ${FI_RINGFAB_TRANSPORTS:-shm}: [1-9]"
}

at_different_paces() {
    local pattern
    for pattern in slow-consumer:2 late-receiver:3 sends-before-a-barrier:2 {send,broadcast}-then-compute:8; do
        paced open_mpi open-mpi-pacing "${pattern%:*}" "${pattern#*:}"
        paced mpich mpich-pacing "${pattern%:*}" "${pattern#*:}"
    done
}

# Two hosts, each a network namespace named by its address, on a bridge with this one.
# Each also has a container bridge, which comes first and leads nowhere.
make_hosts() {
    local host
    mount -t tmpfs none /run
    ip link add switch up type bridge
    ip address add 10.0.0.254/24 dev switch
    for host in 1 2; do
        ip netns add 10.0.0.$host
        ip -n 10.0.0.$host link add docker0 up type bridge
        ip -n 10.0.0.$host link add outside up master docker0 type veth peer name inside
        ip -n 10.0.0.$host link set inside up
        ip -n 10.0.0.$host address add 172.17.0.1/16 dev docker0
        ip link add to-$host up master switch type veth peer name eth0 netns 10.0.0.$host
        ip -n 10.0.0.$host address add 10.0.0.$host/24 dev eth0
        ip -n 10.0.0.$host link set eth0 up
        ip -n 10.0.0.$host link set lo up
        ip -n 10.0.0.$host route add default via 10.0.0.254
    done
}

under_libfabric 1.17
LD_LIBRARY_PATH=$CONDA/lib under_libfabric 2.6

for ranks in 2 8; do
    run "Open MPI, $ranks ranks" open_mpi -n $ranks "$WORK/open-mpi-checks"
    agreed $ranks shm
    run "MPICH, $ranks ranks" mpich -n $ranks "$WORK/mpich-checks"
    agreed $ranks shm
done
one_sided "Open MPI" open-mpi-windows 2 open_mpi
one_sided MPICH mpich-windows 2 mpich

at_different_paces
FI_RINGFAB_TRANSPORTS=tcp at_different_paces

for ranks in 4 16; do
    run "a group of $ranks under mpiexec" mpich -n "$ranks" "$WORK/spmd"
    agreed "$ranks" shm
    [ "$(grep -c 'ranks agree' "$LOG")" = 1 ] || refuse "more than one rank spoke"
done
run "a group under mpiexec, by PMI_PORT" mpich -pmi-port -n 3 "$WORK/spmd"
agreed 3 shm

# The packaged example, with a smaller matrix.
sed 's/^1000 *Ns/400 Ns/' /usr/share/doc/hpcc/examples/_hpccinf.txt >"$WORK/hpccinf.txt"
run "hpcc, 4 ranks" open_mpi -n 4 --wdir "$WORK" hpcc
carried shm 4
LOG=$WORK/hpccoutf.txt printed '^Success=1$'

make_hosts
hosts=10.0.0.1:2,10.0.0.2:2 enter=$PWD/ofi-plugin/tests/mpi/enter-host
export FI_RINGFAB_IFACE=10.0.0.0/24
run "Open MPI, 4 ranks on 2 hosts" open_mpi_on_hosts -n 4 "$WORK/open-mpi-checks"
agreed 4 shm tcp
run "MPICH, 4 ranks on 2 hosts" mpich_on_hosts -n 4 "$WORK/mpich-checks"
agreed 4 shm tcp
run "a group of 4 on 2 hosts" mpich_on_hosts -n 4 "$WORK/spmd"
agreed 4 shm tcp
# shellcheck source=ofi-plugin/tests/resets.sh
. ofi-plugin/tests/resets.sh
mpi_through_resets
# Between hosts, Open MPI 4.1.4 waits for a lock that it holds itself on a dynamic window, over any provider.
WINDOWS=fixed one_sided "Open MPI on 2 hosts" open-mpi-windows 4 open_mpi_on_hosts
one_sided "MPICH on 2 hosts" mpich-windows 4 mpich_on_hosts

# shellcheck source=ofi-plugin/tests/rails.sh
. ofi-plugin/tests/rails.sh
mpi_on_rails

domains_of_a_host 1.17
LD_LIBRARY_PATH=$CONDA/lib domains_of_a_host 2.6
# The other host could not reach a rank that took the container bridge or loopback.
export FI_RINGFAB_IFACE=
hosts=10.0.0.1:3,10.0.0.2:3
run "Open MPI, 6 ranks on 2 hosts with no settings" open_mpi_on_hosts -n 6 "$WORK/open-mpi-checks"
agreed 6 shm tcp
run "MPICH, 6 ranks on 2 hosts with no settings" mpich_on_hosts -n 6 "$WORK/mpich-checks"
agreed 6 shm tcp
