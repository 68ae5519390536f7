"""DMN decisions.

SpiffWorkflow's own DMN engine joins each cell to its input as Python text, and knows two hit
policies. Nothing of it would be left after overriding that, so tables are read here.
"""

from engine_ext.spiff.decisions.decision import Decision, DecisionResult, FiredRule
from engine_ext.spiff.decisions.reader import read_decisions

__all__ = ["Decision", "DecisionResult", "FiredRule", "read_decisions"]
