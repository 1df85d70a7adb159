"""The one tree grower."""
