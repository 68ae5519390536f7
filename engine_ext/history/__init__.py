"""What has happened: queries on cases and events, followers, imports, exports and erasure."""
