# shellcheck shell=bash
# Shared by the test stages, which run from the project's root.
set -euo pipefail

# Tools and downloads that outlive a checkout.
CACHE=${RINGFAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ringfab}
TARGET=${CARGO_TARGET_DIR:-$PWD/target}
export CACHE TARGET
mkdir -p "$CACHE"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    # Two stages may run at once, and an update does not wait for another.
    (
        flock 9
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
    ) 9>"$CACHE/apt.lock"
}

# need_conda NAME SPEC...: makes the conda-forge environment $CACHE/NAME, unless it is there.
need_conda() {
    local prefix=$CACHE/$1
    shift
    [ "$(cat "$prefix/ringfab-specs" 2>/dev/null)" != "$*" ] || return 0
    command -v micromamba >/dev/null || fail "micromamba is needed to install $*"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "$@" >&2 || fail "micromamba could not install $*"
    echo "$*" >"$prefix/ringfab-specs"
}

# Prints the directory with the source of the standard library, which compiles only with the release that it shipped with.
rust_library_source() {
    local library=lib/rustlib/src/rust/library root
    root=$(rustc --print sysroot)
    if [ ! -d "$root/$library" ]; then
        need_conda rust-src --no-deps "rust-src=$(rustc -vV | sed -n 's/^release: //p')"
        root=$CACHE/rust-src
    fi
    echo "$root/$library"
}

# The first release. Its API, its wire and its layouts are kept for ever.
export FIRST_RELEASE=238b868

# Prints a directory that holds the given commit of this repository, and keeps it for the next time.
tree_of_commit() {
    local commit tree unpacked
    commit=$(git rev-parse -q --verify "$1^{commit}") || fail "no commit $1 here; a shallow clone needs git fetch --unshallow"
    tree=$CACHE/commits/$commit
    if [ ! -d "$tree" ]; then
        mkdir -p "$CACHE/commits"
        unpacked=$(mktemp -d "$tree.XXXXXX")
        git archive "$commit" | tar -x -C "$unpacked" || fail "could not unpack $1"
        mv -T "$unpacked" "$tree"
    fi
    echo "$tree"
}
