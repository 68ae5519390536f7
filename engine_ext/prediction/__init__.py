"""LSTM ensembles that predict how a case goes on, and the policies that turn that into alarms."""
