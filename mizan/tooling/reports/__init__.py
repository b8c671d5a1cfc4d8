"""Reports on a receipt log: trust scores, failure patterns and recommendations."""
