"""From an inventory to findings: what is wrong, the evidence, and the fix. Pure."""
