"""The transport over an MQTT broker, for sites that share no machine and no account."""
