#!/bin/sh
# Unpack a PostgreSQL major that only Debian's sid or experimental has, so that DIR/bin works.
#
# Usage: scripts/debian_postgres.sh MAJOR DIR
#
# The packages come from this machine's Debian mirror, with every library that they need, the C
# library included, and the programs are pointed at those. apt checks the signatures as always, but
# works on lists of its own: the system's configuration and packages stay as they are.
set -eu

say() { echo "debian_postgres: $*" >&2; }

[ $# -eq 2 ] || { say "usage: $0 MAJOR DIR"; exit 2; }
major=$1
target=$(realpath -m "$2")
tree=$target/debian
server=postgresql-$major
client=postgresql-client-$major

command -v patchelf >/dev/null || { say "patchelf is not installed"; exit 1; }
[ ! -e "$target" ] || { say "$target exists; remove it first"; exit 1; }
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
[ -n "$mirror" ] || { say "apt knows no Debian mirror; run apt-get update"; exit 1; }

# The servers run as another user when the tests are started by root.
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"; [ -e "$target/bin" ] || rm -rf "$target"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "$work/lists/partial" "$work/empty"
: >"$work/status"

# An empty status file makes apt fetch every dependency, whatever the system has.
private() {
    tool=$1
    shift
    "$tool" -o Dir::Etc::sourcelist="$work/list" -o Dir::Etc::sourceparts="$work/empty" \
        -o Dir::Etc::preferences="$work/none" -o Dir::Etc::preferencesparts="$work/empty" \
        -o Dir::State::lists="$work/lists" -o Dir::State::status="$work/status" \
        -o Dir::Cache="$work" -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" \
        -o Acquire::AllowInsecureRepositories=false -o APT::Get::AllowUnauthenticated=false "$@"
}

# Fails if the suite lacks the major, or lists a version whose files are gone.
download_from() {
    for suite in sid "$1"; do echo "deb $mirror $suite main"; done | uniq >"$work/list"
    private apt-get -qq update || return 1
    needed=$(private apt-cache -t "$1" depends "$server" "$client" libpq5 2>/dev/null) || return 1
    echo "$needed" | grep -qxF "$server" || return 1
    libraries=$(echo "$needed" |
        awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 != "libpq5" { print $2 }' | sort -u)
    rm -rf "$work/archives"
    mkdir -p "$work/archives/partial"
    # shellcheck disable=SC2086 # a list of names
    private apt-get -qq -y --download-only --no-install-recommends install $libraries || return 1
    (cd "$work/archives" && private apt-get -qq -t "$1" download "$server" "$client" libpq5)
}

if ! download_from sid && ! download_from experimental; then
    say "neither sid nor experimental serves $server"
    exit 1
fi

mkdir -p "$tree"
for package in "$work"/archives/*.deb; do dpkg-deb -x "$package" "$tree"; done
libdir=$(dirname "$(find "$tree/usr/lib" -name libc.so.6)")
bindir=usr/lib/postgresql/$major/bin
for program in "$tree/$bindir"/*; do
    patchelf --set-interpreter "$libdir"/ld-linux*.so.* --force-rpath --set-rpath "$libdir" \
        "$program"
done
chmod -R a+rX "$target"
"$tree/$bindir/postgres" --version
# Last, because it is the sign of a complete installation.
ln -s "debian/$bindir" "$target/bin"
