"""Cases that run in an application's own SpiffWorkflow: `engine.attach`."""
