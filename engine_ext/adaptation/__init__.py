"""What an alarm sets off: modes, actions, and the untreated share that proves their worth."""
