#!/usr/bin/env bash
# Tests the crates that have NEON code, built for aarch64 and run under qemu-user.
# Arguments go to `cargo test` in place of the two crates, such as `-p topicroute-topic`.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-unknown-linux-gnu
sysroot=/usr/aarch64-linux-gnu
(($# > 0)) || set -- -p topicroute-topic -p topicroute-trie

skip() {
  echo "Skipped the aarch64 tests: $1."
  exit 0
}

if [[ "$(rustc --print host-tuple)" == "$target" ]]; then
  exec cargo test --locked "$@"
fi

if [[ ! -d "$(rustc --print target-libdir --target "$target")" ]]; then
  rustup target add "$target" || skip "rustup could not add the target $target"
fi

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-gcc >/dev/null ||
  [[ ! -f "$sysroot/lib/libc.so" ]]; then
  command -v apt-get >/dev/null || skip "they need Debian's qemu-user and cross compiler"
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install --no-install-recommends qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L $sysroot"
exec cargo test --locked --target "$target" "$@"
