"""Process performance indicators: what is measured on a case, and how good a value is."""
