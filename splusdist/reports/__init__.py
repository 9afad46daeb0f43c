"""The HTML report of a run. The entry point is `report.report`."""
