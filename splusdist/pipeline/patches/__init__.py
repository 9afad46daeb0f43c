"""The task graph of each patch: ingest, measure and infer."""
