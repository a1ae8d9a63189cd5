#!/usr/bin/env bash
# Packages the crates, and uses them from outside the checkout as a new user would.
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/bare-metal.sh
. scripts/bare-metal.sh

checkout=$PWD
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
libraries=(ringfab-core ringfab-providers ringfab-std ringfab-cipher ringfab-drivers ringfab)

rm -rf "$TARGET/package"
cargo package -q --locked --allow-dirty --no-verify "${libraries[@]/#/--package=}" --package=ringfab-cli
mkdir "$outside/.cargo"
echo '[patch.crates-io]' >"$outside/.cargo/config.toml"
for crate in "${libraries[@]}" ringfab-cli; do
    mkdir "$outside/$crate"
    tar -xzf "$TARGET/package/$crate"-[0-9]*.crate -C "$outside/$crate" --strip-components=1
    for file in README.md LICENSE-MIT LICENSE-APACHE; do
        [ -s "$outside/$crate/$file" ] || fail "the package of $crate has no $file"
    done
    [ "$crate" = ringfab-cli ] || echo "$crate.path = '$outside/$crate'" >>"$outside/.cargo/config.toml"
done

# The builds below share their dependencies. They check packaging and not speed, so they do not optimise.
export CARGO_TARGET_DIR=$TARGET/outside
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16

runs_main_job() {
    local table
    table=$(timeout 120 "$1/bin/ringfab" pingpong)
    echo "$table"
    if ! grep -q '^ *tcp' <<<"$table" || ! grep -q '^ *shm' <<<"$table"; then
        fail "the main job of $1 left out a transport"
    fi
}

cd "$outside"
cargo install -q --path ringfab-cli --root from-packages
runs_main_job from-packages

cargo new -q --vcs none program
cp "$checkout/examples/hello.rs" program/src/main.rs
echo 'ringfab = "0"' >>program/Cargo.toml
said=$(cd program && timeout 600 cargo run -q --release)
[[ $said == hello* ]] || fail "a fresh program said '$said' and not hello"

cargo new -q --vcs none --lib firmware
echo 'ringfab = { version = "0", default-features = false }' >>firmware/Cargo.toml
cat >firmware/src/lib.rs <<'RUST'
#![no_std]
pub static DONE: ringfab::device::Counter = ringfab::device::Counter::new();

pub fn on_interrupt() {
    DONE.add(1);
}
RUST
(cd "$checkout" && need_bare_metal && cd "$outside/firmware" && cargo build -q "${BARE_METAL_TARGETS[@]/#/--target=}")

rm .cargo/config.toml
cargo install -q --locked --git "file://$checkout" ringfab-cli --root from-git
runs_main_job from-git
