"""What the chief validates, logs and shows."""
