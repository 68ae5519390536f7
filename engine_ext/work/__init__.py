"""Work outside a step: jobs, leases, incidents, the audit trail and the background worker."""
