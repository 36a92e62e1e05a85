# shellcheck shell=bash disable=SC2034 # The scripts that source this file use its variables.
# What build-image and build-packages share. It takes the output folder, and builds the static binary there.

shopt -s inherit_errexit
umask 022
repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
DIST=$(realpath -m "${1:-$repository/target/dist}")
cd "$repository" || exit

VERSION=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
LICENSE=$(sed -n 's/^license = "\(.*\)"$/\1/p' Cargo.toml)
case $(uname -sm) in
    "Linux x86_64") ARCH=amd64 ;;
    "Linux aarch64") ARCH=arm64 ;;
    *) echo "this script needs Linux on amd64 or arm64; run it in a Linux container or machine" >&2 && exit 1 ;;
esac

WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
scripts/build-static "$DIST"
# This is set after the build, because a new value makes cargo compile the C libraries again.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}

# pack FOLDER NAME...: prints a tar archive that does not depend on who made it, or when.
pack() {
    tar --create --directory "$1" --format ustar --sort name --mtime "@$SOURCE_DATE_EPOCH" \
        --owner 0 --group 0 --numeric-owner "${@:2}"
}
