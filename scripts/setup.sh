#!/bin/sh
# Install what building, the Debian package, the demo or the tests need, and only what is missing.
#
# Usage: scripts/setup.sh [build|package|demo|check]
set -eu

BUILD_PACKAGES="gcc make pkg-config libc6-dev libpq-dev libuv1-dev zlib1g-dev libjansson-dev
    liblz4-dev libzstd-dev libarchive-dev libxxhash-dev"
DEB_PACKAGES="dpkg-dev"
CHECK_PACKAGES="libcmocka-dev python3-pytest python3-pytest-xdist mypy flake8 shellcheck
    clang clang-format clang-tidy libclang-rt-dev rsync git lintian man-db bash-completion
    ansible-core postgresql-common pgbouncer pgbackrest openssl strace"
CHECK_MAJORS="9.6 10 13 14 15 16 17 18 19"
# So new that only Debian's sid or experimental may have it. scripts/harness/majors.py agrees.
UPCOMING_MAJOR=19

# scripts/harness/majors.py searches the same places.
DEBIAN_ROOT=/usr/lib/postgresql
SYSTEM_ROOT=/opt/pg_hoist-postgres
CACHE=${XDG_CACHE_HOME:-${HOME:-/nonexistent}/.cache}/pg_hoist-postgres

if [ "$(id -u)" -eq 0 ]; then own_root=$SYSTEM_ROOT; else own_root=$CACHE; fi
apt_updated=false

say() { echo "setup: $*" >&2; }
have() { command -v "$1" >/dev/null 2>&1; }

# What could not be had is not looked for again for a day, so that a second run is instant.
gave_up_on() { [ -n "$(find "$own_root/.no-$1" -mtime -1 2>/dev/null)" ]; }
give_up_on() { { mkdir -p "$own_root" && touch "$own_root/.no-$1"; } 2>/dev/null || true; }

can_use_apt() {
    have apt-get || return 1
    [ "$(id -u)" -eq 0 ] && return 0
    have sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }
}

apt_get() {
    set -- env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

update_apt() {
    $apt_updated || apt_get update || say "apt-get update failed; using the lists at hand"
    apt_updated=true
}

missing_packages() {
    present=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
    for package; do
        echo "$present" | grep -qxF "installed $package" || printf '%s ' "$package"
    done
}

install_packages() {
    can_use_apt || return 1
    say "installing $*"
    update_apt
    apt_get install -y --no-install-recommends "$@" >/dev/null
}

apt_offers() {
    can_use_apt || return 1
    update_apt
    LC_ALL=C apt-cache policy "$1" 2>/dev/null | grep -q 'Candidate: [0-9]'
}

# shellcheck disable=SC2086 # the lists are meant to be split
require_packages() {
    if ! have dpkg-query; then
        say "this is not Debian; make sure that you have the equivalents of:" $1
        return 0
    fi
    missing=$(missing_packages $1)
    if [ -n "$missing" ] && ! install_packages $missing; then
        say "packages are missing and could not be installed. As root, run:"
        say "  apt-get install $missing"
        exit 1
    fi
}

bindir_of() {
    for root in "$SYSTEM_ROOT" "$CACHE" "$DEBIAN_ROOT"; do
        [ -x "$root/$1/bin/pg_upgrade" ] && echo "$root/$1/bin" && return 0
    done
    return 1
}

has_major() { bindir_of "$1" >/dev/null; }

# Minor releases from November 2026 on have them, and cannot be upgraded to one that has none.
has_column_versions() {
    grep -qsF binary_upgrade_set_next_attribute_versions "$(bindir_of "$1")/postgres"
}

conda_forge() {
    micromamba "$@" --yes --quiet --override-channels --channel conda-forge >/dev/null
}

unpack_from_debian() {
    have apt-get || return 1
    have patchelf || install_packages patchelf || return 1
    say "unpacking PostgreSQL $1 from Debian's sid or experimental into $own_root/$1"
    "$(dirname "$0")/debian_postgres.sh" "$1" "$own_root/$1" >/dev/null
}

get_major() {
    has_major "$1" && return 0
    gave_up_on "$1" && return 1
    if apt_offers "postgresql-$1" && install_packages "postgresql-$1"; then
        return 0
    fi
    if have micromamba; then
        say "installing PostgreSQL $1 from conda-forge into $own_root/$1"
        # The servers run as another user when the tests are started by root.
        (umask 022 && conda_forge create --prefix "$own_root/$1" "postgresql=$1") && return 0
    fi
    if [ "$1" = "$UPCOMING_MAJOR" ] && unpack_from_debian "$1"; then
        return 0
    fi
    # With neither source in reach there was no search, and the next run may have one.
    if have micromamba || can_use_apt; then give_up_on "$1"; fi
    return 1
}

count_majors() {
    count=0
    for number; do
        if has_major "$number"; then count=$((count + 1)); fi
    done
    echo "$count"
}

require_a_target() {
    if [ "$(count_majors 15 16 17 18)" -eq 0 ]; then
        say "none of PostgreSQL 15 to 18 is installed, and none could be had from apt or conda-forge."
        say "As root, run: apt-get install postgresql"
        exit 1
    fi
}

get_two_majors() {
    for major in 15 18 17 16; do
        if [ "$(count_majors 15 16 17 18)" -ge 1 ] &&
            [ "$(count_majors 10 11 12 13 14 15 16 17 18)" -ge 2 ]; then
            return 0
        fi
        get_major "$major" || true
    done
    require_a_target
}

get_all_majors() {
    absent=
    for major in $CHECK_MAJORS; do
        get_major "$major" || absent="$absent $major"
    done
    require_a_target
    [ -z "$absent" ] || say "no source has PostgreSQL$absent; their tests are skipped"
}

# Prints the versions of postgresql-15 that apt offers, the newest first.
versions_of_15() {
    have apt-get || return 0
    if can_use_apt; then update_apt >&2; fi
    apt-cache madison postgresql-15 2>/dev/null | awk '/Packages$/ { print $3 }' | sort -urV
}

# Unpacks version $1 of Debian's 15 into $own_root/$2. The system's own packages stay as they are.
unpack_15() (
    umask 022
    target=$own_root/$2
    [ ! -e "$target" ] || exit 1
    say "unpacking PostgreSQL $1 into $target"
    work=$(mktemp -d) || exit 1
    trap 'rm -rf "$work"; [ -e "$target/bin" ] || rm -rf "$target"' EXIT
    cd "$work" && mkdir -p "$target/debian" || exit 1
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "postgresql-15=$1" \
        "postgresql-client-15=$1" || exit 1
    for package in ./*.deb; do dpkg-deb -x "$package" "$target/debian" || exit 1; done
    bindir=debian/usr/lib/postgresql/15/bin
    # The link comes last, because it is the sign of a complete installation.
    "$target/$bindir/postgres" --version >/dev/null && ln -s "$bindir" "$target/bin"
)

get_newest_15() {
    if has_major 15-newest || gave_up_on 15-newest; then return 0; fi
    version=$(versions_of_15 | head -n 1)
    if [ -z "$version" ] || ! unpack_15 "$version" 15-newest; then
        say "Debian's newest PostgreSQL 15 could not be had; tests that need it are skipped"
        give_up_on 15-newest
    fi
}

# WAL senders before 14.2 understand less SQL than the later ones.
get_early_14() {
    if has_major 14-early || gave_up_on 14-early || ! have micromamba; then return 0; fi
    if ! (umask 022 && conda_forge create --prefix "$own_root/14-early" postgresql=14.1); then
        say "PostgreSQL 14.1 could not be had; tests that need it are skipped"
        give_up_on 14-early
    fi
}

is_15_too_new() {
    has_column_versions 15 || return 1
    for number in 16 17 18 19; do
        if has_major "$number" && ! has_column_versions "$number"; then return 0; fi
    done
    return 1
}

# If the system's 15 cannot be upgraded to the other majors, an earlier one is put before it.
get_upgradable_15() {
    if ! is_15_too_new || [ -e "$own_root/15" ] || gave_up_on 15-earlier; then return 0; fi
    for version in $(versions_of_15 | tail -n +2); do
        if unpack_15 "$version" 15 && ! is_15_too_new; then return 0; fi
        rm -rf "${own_root:?}/15"
    done
    if have micromamba &&
        (umask 022 && conda_forge create --prefix "$own_root/15" "postgresql>=15,<15.20"); then
        return 0
    fi
    say "this PostgreSQL 15 is too new for the other majors' minor releases; update those"
    give_up_on 15-earlier
}

# Debian builds PostGIS only for its own PostgreSQL, so that is installed too.
get_postgis() {
    for control in /usr/share/postgresql/*/extension/postgis.control; do
        [ -e "$control" ] && return 0
    done
    gave_up_on postgis && return 0
    if apt_offers postgresql-postgis &&
        install_packages postgresql-postgis postgresql-postgis-scripts; then
        return 0
    fi
    say "no PostGIS; tests that need it are skipped"
    give_up_on postgis
}

get_pgvector() {
    prefix=$own_root/$1
    if [ ! -d "$prefix/conda-meta" ] || [ -e "$prefix/share/extension/vector.control" ] ||
        ! have micromamba || gave_up_on "pgvector-$1"; then
        return 0
    fi
    say "installing pgvector for PostgreSQL $1 from conda-forge"
    # Naming the major makes the solver fail where it would otherwise change it.
    if ! (umask 022 && conda_forge install --prefix "$prefix" --freeze-installed \
        "postgresql=$1" pgvector 2>/dev/null); then
        say "conda-forge has no pgvector for this PostgreSQL $1; tests that need it are skipped"
        give_up_on "pgvector-$1"
    fi
}

case ${1:-build} in
build)
    require_packages "$BUILD_PACKAGES"
    ;;
package)
    require_packages "$BUILD_PACKAGES $DEB_PACKAGES"
    ;;
demo)
    require_packages "$BUILD_PACKAGES python3"
    get_two_majors
    get_upgradable_15
    ;;
check)
    require_packages "$BUILD_PACKAGES $DEB_PACKAGES python3 $CHECK_PACKAGES"
    get_all_majors
    get_postgis
    # Only now, since installing PostGIS may have updated the system's 15.
    get_upgradable_15
    get_newest_15
    get_early_14
    get_pgvector 16
    get_pgvector 18
    ;;
*)
    echo "usage: $0 [build|package|demo|check]" >&2
    exit 2
    ;;
esac
