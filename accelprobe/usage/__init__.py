"""What each task did with its GPUs: monitoring, records and reports."""
