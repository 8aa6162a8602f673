"""From users' files to pixels. Loads no deep-learning framework."""
