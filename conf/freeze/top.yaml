# The head and the top 15% of the backbone's blocks train.
depth: 0.85
