"""Writes, lays out and draws BPMN diagrams, and draws charts."""

from engine_ext.diagrams.builder import Diagram

__all__ = ["Diagram"]
