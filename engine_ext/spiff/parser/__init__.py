"""SpiffWorkflow's BPMN parser, extended to read every modeler's files and list every problem."""
