# Everything trains.
depth: 0.0
