#!/bin/sh
# Installs Stratagem and its tools into .venv, and what LightGBM needs from the system.
set -eu
cd "$(dirname "$0")/.."
. scripts/system.sh
. scripts/python.sh

if ! { is_required_python .venv/bin/python && [ -x .venv/bin/uv ]; }; then
    find_python || install_python
    [ ! -d .venv ] || echo "Replacing .venv with one for Python $python_version"
    create_environment "$python" .venv
fi

echo "Installing Stratagem into .venv"
# Compiled once here, or every service would compile the same modules as it starts.
.venv/bin/uv pip install --quiet --python .venv/bin/python --compile-bytecode \
    --constraints constraints.txt --editable '.[dev]'

.venv/bin/python -c 'import lightgbm' 2>/dev/null ||
    install_system_package "OpenMP, for LightGBM" libgomp1 libgomp gcc-libs libomp
