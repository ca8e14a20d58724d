#!/usr/bin/env bash
# Sets Debian 12's Python for arm64 up under qemu, and prints the path of a script that starts it.
source "$(dirname "$0")/common.sh"
require_packages qemu-user-static
arm=$cache/arm

if [[ ! -x $arm/python ]]; then
    # With lists of its own, apt fetches for another architecture and leaves this system as it is.
    mkdir -p "$arm"/{lists,archives}/partial && touch "$arm/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State::Lists="$arm/lists" -o Dir::State::status="$arm/status" -o Dir::Cache="$arm")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3.11 libstdc++6 libgomp1 >&2
    for package in "$arm"/archives/*.deb; do dpkg --extract "$package" "$arm/system"; done
    # Python takes this script for its own executable, so the processes that it starts are emulated too.
    cat >"$arm/python" <<END
#!/bin/sh
export PYTHONHOME="$arm/system/usr"
exec qemu-aarch64-static -cpu neoverse-n1 -L "$arm/system" -0 "\$0" "$arm/system/usr/bin/python3.11" "\$@"
END
    chmod +x "$arm/python"
fi
packages=$arm/system/usr/local/lib/python3.11/dist-packages
# The same releases as on this side, so that the CPU is all that differs.
install_covey aarch64-manylinux_2_34 "$packages" -r "$root/tests/platforms/requirements.txt" \
    $("$root/.venv/bin/pip" list --format freeze | grep -E '^(gymnasium|numba|numpy)==') >&2
echo "$arm/python"
