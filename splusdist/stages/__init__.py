"""Ingest, detect, measure and infer: plain functions of one shard, tile or batch."""
