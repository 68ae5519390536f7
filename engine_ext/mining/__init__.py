"""Discovers a process model from events, and keeps it in step with the process."""

from engine_ext.mining.discovery import Discovery
from engine_ext.mining.miner import Miner
from engine_ext.mining.model import Thresholds

__all__ = ["Discovery", "Miner", "Thresholds"]
