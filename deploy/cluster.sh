#!/usr/bin/env bash
# A Dask cluster on this machine's loopback: cluster.sh WORKERS [PORT]
set -euo pipefail
workers=${1:?usage: cluster.sh WORKERS [PORT]}
port=${2:-8786}
. "$(dirname "$0")/worker.env"

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
dask scheduler --host 127.0.0.1 --port "$port" --dashboard-address 127.0.0.1:0 &
dask worker "tcp://127.0.0.1:$port" --host 127.0.0.1 --nworkers "$workers" --nthreads 1 \
    --memory-limit 3GB --resources CPU=1 --no-dashboard --dashboard-address 127.0.0.1:0 &
wait -n
