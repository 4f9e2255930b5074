"""The safeguards that every kind of failover shares: grace, pause and fence."""
