import os
import subprocess
import sys

import pytest

# It stops at the import, so that no test can send anything.
PROGRAM = """
import os, sys
from engine_ext.core.resources import data_folder
from engine_ext.prediction.model import Model

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
Model.load(data_folder("models") / "permit").ensemble
"""


@pytest.mark.parametrize(("chosen", "found"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_loads_unless_the_host_chose(chosen, found):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | chosen
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == found, done.stderr
