#!/usr/bin/env bash
# The bare-metal builds, their sizes, and the example firmware booted in QEMU.
source scripts/common.sh
source scripts/bare-metal.sh

need_packages qemu-system-arm qemu-system-misc binutils
need_bare_metal

no_cas=(thumbv6m-none-eabi riscv32imc-unknown-none-elf)
cortex_a=armv7a-none-eabi
need_bare_metal "${no_cas[@]}" "$cortex_a"

cortex_m=${BARE_METAL_TARGETS[0]}
virt=("${BARE_METAL_TARGETS[@]:1}")
images=$TARGET/firmware

# firmware COMMAND ARGUMENT...: cargo, in the firmware's workspace.
firmware() {
    cargo "$1" -q --release --manifest-path examples/firmware/Cargo.toml --target-dir "$images" "${@:2}"
}

# boots TARGET IMAGE PATTERN...: the image must exit in good order, and print a line that matches each pattern.
boots() {
    local output pattern
    output=$(timeout 120 examples/firmware/qemu "$images/$1/release/$2" </dev/null) || fail "$2 on $1: $output"
    for pattern in "${@:3}"; do
        grep -Eqx "$pattern" <<<"$output" || fail "$2 on $1 did not report '$pattern': $output"
    done
    echo "$2 on $1: ${output//$'\n'/; }"
}

# fits PROBE MOST_CODE [MOST_RAM]: code is the whole image with its constants; RAM is its statics.
fits() {
    local text data bss
    read -r text data bss _ < <(size "$images/$cortex_m/release/$1" | tail -1)
    echo "$1 on $cortex_m: $text bytes of code (at most $2), $((data + bss)) of RAM${3:+ (at most $3)}"
    ((text <= $2 && data + bss <= ${3:-data + bss})) || fail "$1 is too big"
}

echo "-- builds with no std"
cargo build -q -p ringfab --no-default-features "${BARE_METAL_TARGETS[@]/#/--target=}"
cargo clippy -q -p ringfab --no-default-features --features defmt,smoltcp --target "$cortex_m" -- -D warnings
find examples/firmware -name target -prune -o -name '*.rs' -exec rustfmt --check --edition 2024 {} +
for command in clippy build; do
    strict=()
    [ $command = build ] || strict=(-- -D warnings)
    firmware $command --target "$cortex_m" -p mps2 -p probes "${strict[@]}"
    firmware $command "${virt[@]/#/--target=}" -p two-cores -p dpu -p virt "${strict[@]}"
done

echo "-- no allocator, no panic"
for image in "$images"/*/release/{interrupts,embassy,two-cores,core-to-core,window,tcp,offload,dma,*-size}; do
    symbols=$(readelf -sW "$image")
    ! grep -q '__rust_alloc' <<<"$symbols" || fail "$image has an allocator"
done
firmware build "${virt[@]/#/--target=}" -p probes --bin no-panic
if said=$(firmware build --target "$cortex_m" -p probes --bin no-panic --features one-panic 2>&1) ||
    ! grep -q 'undefined symbol: a_panic_is_reachable' <<<"$said"; then
    fail "the link-time check missed a panic that was put there: $said"
fi

echo "-- sizes"
fits core-size $((6 * 1024))
firmware build "${virt[@]/#/--target=}" -p probes --bin verbs-size
fits verbs-size $((60 * 1024)) $((22 * 1024))
firmware rustc --target "$cortex_m" -p probes --bin endpoint-size -- -Copt-level=z
fits endpoint-size $((48 * 1024)) $((16 * 1024))
firmware rustc --target "$cortex_m" -p probes --bin minimal-size -- -Copt-level=z
fits minimal-size $((28 * 1024)) $((5 * 1024))

echo "-- other processors"
firmware build --target "$cortex_a" -p probes --bin core-size
firmware clippy --target "${no_cas[0]}" -p no-cas -- -D warnings
firmware build "${no_cas[@]/#/--target=}" -p no-cas
for target in "${no_cas[@]}"; do
    boots "$target" no-cas 'completions in order: 20000 \+ 20000' 'counter: 4294987296' 'interrupted pushes: [0-9]{3,}' \
        'echoes intact: 101'
done

echo "-- the core on boards"
million=('completions in order: 500000 \+ 500000' 'counter: 4295467296' 'interrupted pushes: [0-9]{4,}')
boots "$cortex_m" interrupts "${million[@]}" 'halts: [0-9]{4,}' 'deadline of 10 ms by '{WFI,WFE,delay}': 10 ms'
boots "$cortex_m" embassy "${million[@]}" 'threshold reached: '{4294967296,4295467296} 'tasks finished: 3'
boots "$cortex_m" budget 'base [0-9]+, frame [0-9]+, byte [0-9]+, trigger [0-9]+, link [0-9]+, element [0-9]+'
for target in "${virt[@]}"; do
    boots "$target" two-cores 'completions in order: 50000 \+ 50000' 'triggers in order: 800' 'counter: 4295017296'
    boots "$target" core-to-core 'messages echoed across a reset: 300' 'writes read back: 100'
done

echo "-- a DPU and its host"
cargo test -q -p ringfab-drivers --features smoltcp --test smoltcp
examples/firmware/dpu-demo window riscv32 --time 0.05
examples/firmware/dpu-demo dma
timeout 600 cargo test -q -p ringfab -p ringfab-cli --test dpu

echo "-- C and libfabric"
need_packages gcc libc6-dev gcc-riscv64-unknown-elf libfabric-dev
# Debian 12's plain cbindgen is too old for this edition of Rust.
command -v cbindgen >/dev/null || need_packages cbindgen-web
timeout 600 examples/firmware/dpu-demo libfabric
timeout 600 examples/firmware/dpu-demo c riscv32 --time 0.05
read -r text _ < <(size "$TARGET/c-demo/server-riscv32" | tail -1)
echo "the C image on riscv32: $text bytes of code (at most $((72 * 1024)))"
((text <= 72 * 1024)) || fail "the C image is too big"
# The smallest C firmware, on a processor that traps an atomic instruction.
ISA=imc examples/firmware/c/build "$TARGET/c-riscv32imc-demo" --minimal
window=$(mktemp)
truncate -s 1M "$window"
timeout 60 examples/firmware/qemu "$TARGET/c-riscv32imc-demo/server-riscv32" --window "$window" </dev/null &
device=$!
FI_RINGFAB_IFACE=lo timeout 60 "$TARGET/debug/ringfab" pingpong --window "$window" --time 0.02
kill "$device"
rm "$window"
capi/tests/run "$TARGET/debug/ringfab"
