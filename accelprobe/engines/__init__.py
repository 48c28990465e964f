"""Workflow engines. Each module imports its engine only when it is used."""
