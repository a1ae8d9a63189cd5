# shellcheck shell=bash
# Source this after common.sh and call need_bare_metal: then cargo builds for each of BARE_METAL_TARGETS.

BARE_METAL_TARGETS=(thumbv7em-none-eabihf riscv32imac-unknown-none-elf aarch64-unknown-none)

# need_bare_metal [TARGET...]: by default, BARE_METAL_TARGETS.
# Adds the targets by rustup where that works. Elsewhere it builds `core` for them from source into the cache, and
# exports CARGO_TARGET_<TRIPLE>_RUSTFLAGS, which a RUSTFLAGS variable would override.
# shellcheck disable=SC2120 # Most callers name no target.
need_bare_metal() {
    local targets=("$@") target variable commit sysroot
    (($#)) || targets=("${BARE_METAL_TARGETS[@]}")
    commit=$(rustc -vV | sed -n 's/^commit-hash: //p')
    sysroot=$CACHE/sysroot-$commit${1:+-$(cksum <<<"$*" | cut -d' ' -f1)}
    (
        flock 9
        [ -d "$sysroot" ] || has_targets "${targets[@]}" || timeout 60 rustup target add "${targets[@]}" &>/dev/null || true
        [ -d "$sysroot" ] || has_targets "${targets[@]}" || build_sysroot "$sysroot" "${targets[@]}"
    ) 9>"$CACHE/sysroot.lock"
    has_targets "${targets[@]}" && return
    for target in "${targets[@]}"; do
        variable=${target^^}
        export "CARGO_TARGET_${variable//[-.]/_}_RUSTFLAGS=--sysroot=$sysroot"
    done
}

has_targets() {
    local target
    for target; do
        [ -d "$(rustc --print target-libdir --target "$target")" ] || return 1
    done
}

# The sysroot has no `alloc`, so nothing that needs an allocator builds against it.
build_sysroot() {
    local sysroot=$1 seed=$1.seed targets=("${@:2}") library target
    echo "building core for ${targets[*]}" >&2
    library=$(rust_library_source)

    rm -rf "$seed"
    mkdir -p "$seed/src"
    echo '#![no_std]' >"$seed/src/lib.rs"
    printf '%s\n' '[package]' 'name = "seed"' 'edition = "2024"' '[workspace]' >"$seed/Cargo.toml"
    # Bitcode is kept for LTO. The source-root variable spares us a change to the toolchain.
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library RUSTFLAGS="-Cembed-bitcode=yes -Zforce-unstable-if-unmarked" \
        cargo build -q --release "${targets[@]/#/--target=}" --manifest-path "$seed/Cargo.toml" \
        --target-dir "$seed/target" -Zbuild-std=core -Zbuild-std-features=compiler-builtins-mem
    for target in "${targets[@]}"; do
        mkdir -p "$seed/sysroot/lib/rustlib/$target/lib"
        cp "$seed/target/$target"/release/deps/lib{core,compiler_builtins}-*.{rlib,rmeta} \
            "$seed/sysroot/lib/rustlib/$target/lib"
    done
    mv "$seed/sysroot" "$sysroot"
    rm -rf "$seed"
}
