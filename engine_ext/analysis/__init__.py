"""Where time goes, what would happen if, what to try, and the report."""
