"""Writes, lays out and draws BPMN diagrams, and draws charts."""

from engine_ext.diagrams.builder import Diagram
from engine_ext.diagrams.render import Overlays, render_svg

__all__ = ["Diagram", "Overlays", "render_svg"]
