#!/usr/bin/env bash
# This tree against the first release: its Rust API, its wire and memory layouts, and its instruction counts.
# shellcheck source=scripts/common.sh
. scripts/common.sh

timeout 900 scripts/api/check
python3 -B -m unittest discover -q -s scripts/api

release=$(tree_of_commit "$FIRST_RELEASE")
cargo build -q --locked --manifest-path "$release/Cargo.toml" --target-dir "$release/target" -p ringfab-cli -p ringfab-ofi
cargo build -q --locked -p ringfab-cli -p ringfab-ofi
old=$release/target/debug/ringfab new=$TARGET/debug/ringfab

# talks SERVER CLIENT: every operation, short and long, on both transports. Pingpong checks what arrives.
talks() (
    exec 3< <(exec timeout 300 "$1" pingpong --listen 127.0.0.1:0)
    trap 'kill $!' EXIT
    read -r -t 60 -u 3 _ _ address || fail "$1 did not listen"
    for work in {send,write,read}' --size 8,4K,1M' atomic; do
        # shellcheck disable=SC2086 # the work is several words
        timeout 120 "$2" pingpong --transport tcp,shm --time 0.02 --op $work "$address" >/dev/null ||
            fail "$2 could not $work to $1"
    done
    if [ -v FI_RINGFAB_KEY ] && FI_RINGFAB_KEY=another timeout 120 "$2" pingpong --size 8 "$address" &>/dev/null; then
        fail "$1 let in $2 with the wrong key"
    fi
)

echo "-- pingpong with $FIRST_RELEASE, both ways, without and with a job key"
unset FI_RINGFAB_KEY
talks "$old" "$new"
talks "$new" "$old"
FI_RINGFAB_KEY=a-shared-secret talks "$old" "$new"
FI_RINGFAB_KEY=a-shared-secret talks "$new" "$old"

echo "-- resuming and rails fall back for $FIRST_RELEASE, and encryption does not"
# falls_back SERVER CLIENT, of which only the newer knows the settings.
falls_back() (
    export FI_RINGFAB_RESUME=on FI_RINGFAB_RAILS=lo FI_RINGFAB_KEY=a-shared-secret
    for encrypt in off on; do
        export FI_RINGFAB_ENCRYPT=$encrypt
        exec 3< <(exec timeout 300 "$1" pingpong --listen 127.0.0.1:0 2>/dev/null)
        read -r -t 60 -u 3 _ _ address || fail "$1 did not listen"
        refused=off
        timeout 120 "$2" pingpong --transport tcp --time 0.02 --size 8,1M "$address" &>/dev/null || refused=on
        kill $!
        [ $refused = $encrypt ] || fail "with encryption $encrypt, $2 got the wrong answer from $1"
    done
)
falls_back "$old" "$new"
falls_back "$new" "$old"

echo "-- the provider under load from that of $FIRST_RELEASE"
need_packages gcc libc6-dev libfabric-dev
cc -O1 ofi-plugin/tests/c/{harness,process,load}.c -lfabric -pthread -o "$TARGET/debug/load-tests"
for transports in tcp,shm tcp; do
    FI_PROVIDER=ringfab FI_RINGFAB_IFACE=lo FI_RINGFAB_TRANSPORTS=$transports FI_PROVIDER_PATH=$TARGET/debug \
        SPAWNED_PROVIDER_PATH=$(realpath "$release/target/debug") timeout 300 "$TARGET/debug/load-tests"
done

echo "-- instructions"
timeout 1200 scripts/instructions --check
