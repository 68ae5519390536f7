"""Business processes that improve themselves, on the SpiffWorkflow BPMN engine."""
