#!/usr/bin/env bash
# Plants one bug at a time in a scratch copy, and fails unless the simulator's random search finds each.
#
#   tests/mutants/run.sh [PATCH]...     all patches, unless some are named
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target} SIM_SEEDS=${SIM_SEEDS:-0..20000} RUST_BACKTRACE=0
scratch=$CARGO_TARGET_DIR/mutants
layers=(state placement wire protocol storage)
[ $# -gt 0 ] || set -- "$root"/tests/mutants/*.patch

# Only what the search runs is copied, so that each build is short. With a version of its own, the copy shares the
# built dependencies and nothing else.
rm -rf "$scratch"
mkdir -p "$scratch/src" "$scratch/tests"
for layer in "${layers[@]}"; do
    cp -r "$root/src/$layer" "$scratch/src/"
    echo "pub mod $layer;" >> "$scratch/src/lib.rs"
done
cp -r "$root/tests/simulation" "$scratch/tests/"
cp "$root/Cargo.lock" "$scratch/"
grep -vE '^mod (scenarios|placement);' "$root/tests/simulation/main.rs" > "$scratch/tests/simulation/main.rs"
{
    printf '[workspace]\n[package]\nname = "quorate"\nversion = "0.0.0"\nedition = "2024"\n'
    awk '/^\[/ { keep = /^\[(features|dependencies|profile\.)/ } keep' "$root/Cargo.toml"
} > "$scratch/Cargo.toml"

simulation() {
    cargo test --manifest-path "$scratch/Cargo.toml" --profile sim --no-default-features --test simulation "$@"
}

missed=0
for bug in "$@"; do
    patch -d "$scratch" -p1 --quiet --forward < "$bug"
    simulation --no-run > "$scratch/log" 2>&1 || { cat "$scratch/log"; exit 2; }
    simulation random_faults > "$scratch/log" 2>&1 || true
    if seed=$(grep -m1 -oE 'that was seed [0-9]+' "$scratch/log"); then
        echo "$(basename "$bug" .patch): ${seed#that was }: $(grep -m1 -A1 'panicked at' "$scratch/log" | tail -1 | cut -c1-160)"
    else
        echo "$(basename "$bug" .patch): NOT CAUGHT in the seeds $SIM_SEEDS"
        missed=1
    fi
    patch -d "$scratch" -p1 --quiet --reverse < "$bug"
done
exit $missed
