"""What a run executes and in which order: planning, per-patch task graphs and publishing."""
