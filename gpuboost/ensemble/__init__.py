"""The loops that combine trees."""
