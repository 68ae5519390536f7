"""The attribute names of the XES standard, and ours for what it lacks."""

NAME = "concept:name"
LIFECYCLE = "lifecycle:transition"
STATE = "lifecycle:state"  # what the BPAF model has in place of a transition
INSTANCE = "concept:instance"
CASE = "case:"  # marks a case's attribute in a table

STANDARD = {
    "activity": NAME,
    "timestamp": "time:timestamp",
    "start": "start_timestamp",
    "participant": "org:resource",
    "lifecycle": LIFECYCLE,
    "instance": INSTANCE,
    "branch": "branch",
}

OURS = "engine:"
KIND = "engine:kind"
ELEMENT = "engine:element"
ENABLED = "engine:enabled"
VERSION = "engine:version"
KEY = "engine:key"
STATUS = "engine:status"
STARTED = "engine:started"
ENDED = "engine:ended"
FORMAT = "engine:format"
EXACT = "engine:exact"  # JSON of the values that the file's own types cannot hold
RENAMED = "engine:data:"  # before the name of a variable that a reader would take for a role

FORMAT_VERSION = 2  # in format 1, the start of an engine's task was when it opened
