"""Statistics, reports and probes of finished runs."""
