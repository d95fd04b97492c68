"""What a session is made of: the network, its target and its trainer, as plain values."""
