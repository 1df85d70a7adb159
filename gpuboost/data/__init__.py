"""From a table of values to integer codes."""
