#!/bin/sh
# Usage: create-venv.sh DIRECTORY VERSION...
# Create a virtual environment with the first Python VERSION (such as 3.14) that is installed, or
# validate an existing one, and check that it can build sep. $PYTHON overrides the search;
# $REASON explains the required version in the error message.
set -eu
venv_directory=$1
shift
versions=$*
expected="Python $(echo "$versions" | sed 's/ / or /g')"

exit_with_error() {
    echo "error: $*" >&2
    exit 1
}

# Usage: print_executable COMMAND VERSION. Fails unless COMMAND runs that version of Python.
print_executable() {
    "$1" -c 'import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]: sys.exit(1)
print(sys.executable)' "$2" 2>/dev/null
}

# Usage: find_python COMMAND. An empty COMMAND searches PATH.
find_python() {
    for version in $versions; do
        for command in "${1:-python$version}" "${1:-python3}"; do
            print_executable "$command" "$version" && return
            # A pyenv shim runs only the selected version, here that of .python-version.
            (export PYENV_VERSION="$version" && print_executable "$command" "$version") && return
        done
    done
    return 1
}

if [ -x "$venv_directory/bin/pip" ]; then
    find_python "$venv_directory/bin/python" >/dev/null ||
        exit_with_error "$venv_directory does not run $expected. Delete it, or set VENV to" \
            "another directory."
else
    python=$(find_python "${PYTHON:-}") ||
        exit_with_error "$expected is required${REASON:+ ($REASON)}, but was not found" \
            "in ${PYTHON:+PYTHON=}${PYTHON:-PATH}. Install it, or set PYTHON to its executable."
    "$python" -m venv "$venv_directory"
fi

"$venv_directory/bin/python" - <<'END'
import importlib.util
import os
import shlex
import shutil
import sys
import sysconfig

if importlib.util.find_spec("sep") is None:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))[0]
    if shutil.which(compiler) is None:
        sys.exit(
            f"error: the dependency sep is built from source, but the C compiler {compiler!r} was "
            "not found. Install one (Debian, Ubuntu: apt install build-essential), or set CC."
        )
    header_path = os.path.join(sysconfig.get_path("include"), "Python.h")
    if not os.path.exists(header_path):
        sys.exit(
            f"error: the dependency sep is built from source, but {header_path} is missing. Install "
            f"Python's headers (Debian, Ubuntu: python{sysconfig.get_python_version()}-dev)."
        )
END
