# Functions that install system packages. The other scripts source this file.

has_command() { command -v "$1" >/dev/null 2>&1; }

exit_with_error() {
    printf '%s\n' "$@" >&2
    exit 1
}

# install_system_package DESCRIPTION APT DNF PACMAN BREW: installs one package, given its name in each manager.
install_system_package() {
    sudo= apt="env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq"
    [ "$(id -u)" = 0 ] || sudo="sudo "
    if has_command apt-get; then install_command="${sudo}apt-get update -qq && ${sudo}$apt $2"
    elif has_command dnf; then install_command="${sudo}dnf install -y $3"
    elif has_command pacman; then install_command="${sudo}pacman -S --needed --noconfirm $4"
    elif has_command brew; then install_command="brew install $5" sudo=
    else exit_with_error "Stratagem needs $1. Install it, then run make again."
    fi
    # Without a terminal, sudo cannot ask for a password.
    if [ -z "$sudo" ] || { has_command sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; }; }; then
        echo "Installing $1: $install_command"
        sh -c "$install_command" && return
    fi
    exit_with_error "Stratagem needs $1. Run this, then make again:" "  $install_command"
}
