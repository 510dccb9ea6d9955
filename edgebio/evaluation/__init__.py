"""Error rates, thresholds and reports."""
