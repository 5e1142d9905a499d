"""What stands between a version and being live: gates, approvals and one transaction."""
