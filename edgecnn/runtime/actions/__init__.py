"""What a camera's events set off: a command, a webhook or an MQTT message."""
