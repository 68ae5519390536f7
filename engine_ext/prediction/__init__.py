"""LSTM ensembles that predict how a case goes on, and the policies that turn that into alarms."""

import os

# ONNX Runtime's official builds send telemetry unless they find this when they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
