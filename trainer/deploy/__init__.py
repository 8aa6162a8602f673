"""A model on a device: its weights and activations in int8, its size and its latency."""
