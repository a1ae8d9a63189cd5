#!/usr/bin/env bash
# The libfabric provider under both versions of libfabric: C tests, packaged programs and two MPI libraries.
# shellcheck source=scripts/common.sh
. scripts/common.sh

need_packages gcc libc6-dev iproute2 libfabric-dev libfabric-bin openmpi-bin libopenmpi-dev hpcc
need_conda libfabric2 libfabric=2.6.0 mpich=5.0.2
export CONDA=$CACHE/libfabric2 WORK=$TARGET/ofi
rm -rf "$WORK"
mkdir -p "$WORK"

cargo test -q -p ringfab-ofi --lib --test headers
cargo test -q -p ringfab-cipher --features ring --lib
scripts/install-plugin "$WORK/providers"
cargo build -q --example spmd
cp "$TARGET/debug/examples/spmd" "$WORK"

flags=(-O1 -g -Wall -Wextra -Werror -Wno-missing-field-initializers)
cc "${flags[@]}" ofi-plugin/tests/c/*.c -lfabric -pthread -o "$WORK/c-tests"
for program in checks exchange pacing windows; do
    source=ofi-plugin/tests/mpi/$program.c
    mpicc.openmpi "${flags[@]}" "$source" -o "$WORK/open-mpi-$program"
    cc "${flags[@]}" "$source" -I"$CONDA/include" -L"$CONDA/lib" -Wl,-rpath,"$CONDA/lib" -lmpi -o "$WORK/mpich-$program"
done

isolate=(unshare --net --mount)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
"${isolate[@]}" bash ofi-plugin/tests/programs.sh
