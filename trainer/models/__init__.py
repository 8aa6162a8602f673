"""Backbones, their weights and blocks, and heads."""
