"""Reads the form files of Camunda Modeler and of SpiffWorkflow's editor."""
