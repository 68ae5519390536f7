"""Words that every part shares: events, errors, values, time and expressions."""
