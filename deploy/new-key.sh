#!/bin/sh
# Create a cluster's private key file, with a certificate valid for a year: new-key.sh FILE
set -eu
file=${1:?usage: new-key.sh FILE}
pair=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=splusdist -keyout /dev/stdout 2>/dev/null)
umask 077
set -C  # a running cluster may depend on an existing file, so never overwrite it
printf '%s\n' "$pair" >"$file"
