"""`study`: a plan of systems and seeds, its trials, and their table."""
