"""SpiffWorkflow's task specs, overridden where they are wrong or slow. Cases never change them."""
