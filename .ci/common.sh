# shellcheck shell=bash
# What `run` and `release` share.

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

step() {
    echo "--- $((SECONDS / 60)) min: $*"
    "$@"
}

apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}

# ignored_tests WORD [CARGO_OPTION]... runs the ignored end-to-end tests that have the word in their names.
# With `-p tildemq` in place of `--workspace`, the dependencies would have other features, and be built again.
ignored_tests() {
    local tests=(cargo test --workspace --locked --test end_to_end "${@:2}" -- --ignored "$1") names
    # Cargo succeeds when a filter leaves no test.
    names=$("${tests[@]}" --list) || return
    grep -q ': test$' <<<"$names" || { echo "No ignored test has $1 in its name." >&2 && return 1; }
    "${tests[@]}"
}
