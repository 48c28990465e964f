"""Everything that touches the machine. Collectors record what they saw, failures included, and judge nothing."""
