"""Held-out loss and fit time on real tables, with every library at its defaults."""
