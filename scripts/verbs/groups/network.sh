# shellcheck shell=bash disable=SC2034,SC2154 # The variables are shared with scripts/verbs/checks.
# Firewalls, packet loss and traffic classes, between two devices.

# The cable passes only RoCE packets of class 104, so the run shows that both drivers' packets have it.
traffic_class() {
    local side roce=(u32 match ip protocol 17 0xff match ip dport 4791 0xffff)
    local counters=/sys/class/infiniband/rxe2/ports/1/hw_counters
    for side in 1 2; do
        tc qdisc add dev cable$side ingress
        tc filter add dev cable$side ingress protocol ip prio 1 "${roce[@]}" match ip tos 104 0xfc action pass
        tc filter add dev cable$side ingress protocol ip prio 2 "${roce[@]}" action drop
    done
    FI_RINGFAB_VERBS_TRAFFIC_CLASS=104 serve library 198.51.100.2:7030
    carried "the traffic class is on the wire" 100 env FI_RINGFAB_IFACE=cable1 \
        FI_RINGFAB_VERBS_{TRAFFIC_CLASS=0x68,SL=3,PKEY=0x7fff} "${pingpong[@]}" --size 64K 198.51.100.2:7030
    stop "$server"
}

bad_networks() {
    lay_cable
    quietly env RINGFAB_TEST_GUEST=1 timeout 400 "$ENDPOINT_TESTS" --color never --test-threads 1 --nocapture \
        --ignored network::
    grep -E 'took' "$output"
    says "firewalls and packet loss" '^test result: ok. [1-9]'
    traffic_class
    ip link del cable1

    quietly env FI_RINGFAB_VERBS_{DEVICE=rxe0,PKEY=0x8001} "$ringfab" info
    says "a partition that the port is not in" 'no partition key 0x8001; it has 0xffff'
    for words in "partition key" "service level" "traffic class"; do says "ringfab info" "RDMA $words|InfiniBand $words"; done
}
