"""Every format that a run writes."""
