"""Let code run at full speed, and audit the call that makes the first NaN or infinity."""
