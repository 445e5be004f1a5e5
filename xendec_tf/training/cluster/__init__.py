"""Several workers: finding them, the roll call, and the watchdog."""
