#!/bin/sh
# Run a scheduler, worker or client with TLS, authenticated by a key: with-key.sh FILE COMMAND...
set -eu
key=$(realpath "${1:?usage: with-key.sh FILE COMMAND...}")
shift
if [ ! -f "$key" ] || [ ! -r "$key" ]; then
    echo "with-key.sh: cannot read the key $key" >&2
    exit 2
fi
. "$(dirname "$0")/worker.env"
tls=DASK_DISTRIBUTED__COMM__TLS
exec env DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True "${tls}__CA_FILE=$key" \
    "${tls}__SCHEDULER__CERT=$key" "${tls}__WORKER__CERT=$key" "${tls}__CLIENT__CERT=$key" "$@"
