"""What is running. It knows no feature: they join in through hooks, jobs and settings."""
