# shellcheck shell=bash
# Source this after common.sh and call need_bare_metal: then cargo builds for each of BARE_METAL_TARGETS.

BARE_METAL_TARGETS=(thumbv7em-none-eabihf riscv32imac-unknown-none-elf aarch64-unknown-none)

# Adds the targets by rustup where that works. Elsewhere it builds `core` for them from source into the cache, and
# exports CARGO_TARGET_<TRIPLE>_RUSTFLAGS, which a RUSTFLAGS variable would override.
need_bare_metal() {
    local target variable commit sysroot
    commit=$(rustc -vV | sed -n 's/^commit-hash: //p')
    sysroot=$CACHE/sysroot-$commit
    if [ ! -d "$sysroot" ] && ! has_bare_metal_targets; then
        timeout 60 rustup target add "${BARE_METAL_TARGETS[@]}" &>/dev/null || true
    fi
    has_bare_metal_targets && return
    (
        flock 9
        [ -d "$sysroot" ] || build_sysroot "$sysroot"
    ) 9>"$CACHE/sysroot.lock"
    for target in "${BARE_METAL_TARGETS[@]}"; do
        variable=${target^^}
        export "CARGO_TARGET_${variable//-/_}_RUSTFLAGS=--sysroot=$sysroot"
    done
}

has_bare_metal_targets() {
    local target
    for target in "${BARE_METAL_TARGETS[@]}"; do
        [ -d "$(rustc --print target-libdir --target "$target")" ] || return 1
    done
}

# The sysroot has no `alloc`, so nothing that needs an allocator builds against it.
build_sysroot() {
    local sysroot=$1 seed=$1.seed library target
    echo "building core for ${BARE_METAL_TARGETS[*]}" >&2
    library=$(rust_library_source)

    rm -rf "$seed"
    mkdir -p "$seed/src"
    echo '#![no_std]' >"$seed/src/lib.rs"
    printf '%s\n' '[package]' 'name = "seed"' 'edition = "2024"' '[workspace]' >"$seed/Cargo.toml"
    # Bitcode is kept for LTO. The source-root variable spares us a change to the toolchain.
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library RUSTFLAGS="-Cembed-bitcode=yes -Zforce-unstable-if-unmarked" \
        cargo build -q --release "${BARE_METAL_TARGETS[@]/#/--target=}" --manifest-path "$seed/Cargo.toml" \
        --target-dir "$seed/target" -Zbuild-std=core -Zbuild-std-features=compiler-builtins-mem
    for target in "${BARE_METAL_TARGETS[@]}"; do
        mkdir -p "$seed/sysroot/lib/rustlib/$target/lib"
        cp "$seed/target/$target"/release/deps/lib{core,compiler_builtins}-*.{rlib,rmeta} \
            "$seed/sysroot/lib/rustlib/$target/lib"
    done
    mv "$seed/sysroot" "$sysroot"
    rm -rf "$seed"
}
