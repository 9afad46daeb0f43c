#!/bin/sh
# Numba ignores a cache that it cannot write to, so each container gets a copy of the image's.
set -eu
NUMBA_CACHE_DIR=$(mktemp -d "${TMPDIR:-/tmp}/splusdist-kernels.XXXXXX")
export NUMBA_CACHE_DIR
cp -R "${SPLUSDIST_KERNELS:-/opt/splusdist/kernels}/." "$NUMBA_CACHE_DIR"
chmod -R u+w "$NUMBA_CACHE_DIR"
exec "$@"
