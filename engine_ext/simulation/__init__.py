"""Drives an engine from outside with a manual clock: scenarios, rehearsals and log replay."""

from engine_ext.simulation.playing import Play
from engine_ext.simulation.scenario import Scenario, load_scenario
from engine_ext.simulation.simulator import Simulator

__all__ = ["Play", "Scenario", "Simulator", "load_scenario"]
