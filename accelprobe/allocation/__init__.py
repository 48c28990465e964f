"""Sharing a machine's GPUs among unrelated processes, with no daemon."""
