# Only the head trains.
depth: 1.0
