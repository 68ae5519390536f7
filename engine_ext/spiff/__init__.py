"""The only importer of SpiffWorkflow: parse, check, step, and state to and from bytes."""

from engine_ext.spiff.definition import Definition, needs_trust, parse
from engine_ext.spiff.execution import Execution, met_conditions
from engine_ext.spiff.forms.files import LIBRARY, base_name, home_of, is_form_file
from engine_ext.spiff.parser.context import EDITION
from engine_ext.spiff.parser.documents import links_to, process_ids
from engine_ext.spiff.specs.timers import SKIPPED_ROUNDS
from engine_ext.spiff.workflow import Host

__all__ = [
    "EDITION",
    "LIBRARY",
    "SKIPPED_ROUNDS",
    "Definition",
    "Execution",
    "Host",
    "base_name",
    "home_of",
    "is_form_file",
    "links_to",
    "met_conditions",
    "needs_trust",
    "parse",
    "process_ids",
]
