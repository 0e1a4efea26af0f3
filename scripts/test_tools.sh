#!/bin/sh
# Installs the programs that only the tests need, if they are missing. Run it after install.sh.
set -eu
cd "$(dirname "$0")/.."
. scripts/system.sh

# Debian does not put the server's programs on PATH.
has_command initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ||
    install_system_package "PostgreSQL, for its tests" postgresql postgresql-server postgresql postgresql

has_command curl || install_system_package "curl, for its tests" curl curl curl curl

# Chromium and Compose are optional, so each install runs in a subshell that a failure can exit.
has_command chromium || has_command google-chrome ||
    (install_system_package "Chromium, for its tests" "--no-install-recommends chromium" chromium chromium "--cask chromium") ||
    echo "Without Chromium, the tests in a browser are skipped." >&2

# conda-forge's build gives its version as `dev`.
is_compose_2_or_later() { grep -Eq '^(v?[2-9]|[1-9][0-9]|dev)'; }

has_compose() {
    for compose in "docker compose" docker-compose .venv/compose/bin/docker-compose; do
        $compose version --short 2>/dev/null | is_compose_2_or_later && return
    done
    return 1
}

# Debian 12 and Ubuntu have only Compose 1 under this name, which cannot read our file.
install_compose() {
    if ! has_command apt-cache || apt-cache policy docker-compose | sed -n 's/ *Candidate: //p' | is_compose_2_or_later; then
        install_system_package "Docker Compose, for its tests" "--no-install-recommends docker-compose" \
            docker-compose docker-compose docker-compose
    elif has_command micromamba; then
        echo "Installing Docker Compose from conda-forge into .venv/compose"
        micromamba create --yes --quiet --prefix "$PWD/.venv/compose" --channel conda-forge docker-compose
    else
        return 1
    fi
}

has_compose || (install_compose) ||
    echo "Without Docker Compose 2, the tests read docker/compose.yaml themselves." >&2
