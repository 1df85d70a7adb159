"""What a fitted model has learnt, in its user's own names."""
