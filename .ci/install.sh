# shellcheck shell=bash
# Installs missing programs with apt-get. Source it from the project's root.

# Tools that Debian lacks go here, so `cargo clean` removes them.
TOOLS="$PWD/target/tools"
export TOOLS
PATH="$PATH:/usr/sbin"

missing=()
refreshed=false

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null || missing+=("$2")
}

refresh_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here. Install these and run again: ${missing[*]:-valkey-server}" >&2
        exit 1
    fi
    $refreshed || as_root apt-get update -qq
    refreshed=true
}

# The LLM providers' Python SDKs, at the versions that tests/sdks pins.
install_sdks() {
    python3 -m venv "$TOOLS/sdks"
    "$TOOLS/sdks/bin/pip" install --quiet --disable-pip-version-check --requirement tests/sdks/requirements.txt
}

install_missing() {
    ((${#missing[@]})) || return 0
    refresh_packages
    (
        # Debian starts a server as it installs it, unless this file forbids that.
        policy=/usr/sbin/policy-rc.d
        if [[ ! -e $policy ]]; then
            trap 'as_root rm -f "$policy"' EXIT
            printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
        fi
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --yes --no-install-recommends "${missing[@]}"
    )
    # Nor should the servers that were just added start at the next boot.
    if [[ -d /run/systemd/system ]]; then
        for package in "${missing[@]}"; do
            case $package in
            redis-server | valkey-server | nginx | caddy | prometheus) as_root systemctl disable "$package" ;;
            esac
        done
    fi
    missing=()
}
