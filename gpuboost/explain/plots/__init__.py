"""Pictures. Only these modules name matplotlib, and they are imported on first use."""
