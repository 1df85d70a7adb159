"""Every loss and control of the boosters, beside the peers that have it."""
