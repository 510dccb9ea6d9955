"""Which GPU and which board this machine has."""
