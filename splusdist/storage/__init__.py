"""Directories on disk or S3: atomic writes, completion markers, locks, leases and retries."""
