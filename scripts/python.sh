# Finds or installs the Python that .python-version names. Source it from the repository's root, after system.sh.

python_version=$(cat .python-version)

is_required_python() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$python_version" ]
}

# Sets $python to the interpreter's own path, which is never inside .venv.
find_python() {
    for candidate in "${PYTHON:-python$python_version}" python3 .python/bin/python3 .python/*/bin/python3; do
        if is_required_python "$candidate"; then
            python=$("$candidate" -c 'import os, sys; print(os.path.realpath(sys.executable))')
            return
        fi
        [ -z "${PYTHON:-}" ] || exit_with_error "PYTHON ($PYTHON) is not Python $python_version. Change or unset it."
    done
    return 1
}

# create_environment PYTHON DIRECTORY: an empty virtual environment with uv in it.
create_environment() {
    "$1" -c 'import ensurepip' 2>/dev/null ||
        install_system_package "Python's venv module" "$(basename "$1")-venv" python3-pip python-pip python
    "$1" -m venv --clear "$2"
    "$2/bin/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
}

# Installs into .python, from conda-forge if a client for it is present, and otherwise with uv.
install_python() {
    echo "Installing Python $python_version into .python"
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create --yes --quiet --prefix "$PWD/.python" --override-channels --channel conda-forge \
            "python=$python_version" && find_python && return
    fi
    if ! uv=$(command -v uv); then
        # Here a version manager's `python3` would follow .python-version, and fail.
        create_environment "$(cd / && python3 -c 'import os, sys; print(os.path.realpath(sys.executable))')" .python/uv
        uv=.python/uv/bin/uv
    fi
    "$uv" python install --no-bin --install-dir .python "$python_version" && find_python ||
        exit_with_error "Stratagem needs Python $python_version. Install it, then run: make install PYTHON=/path/to/python"
}
