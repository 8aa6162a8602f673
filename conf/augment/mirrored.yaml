# For photos of things that have an up and a down: as gentle, and mirrored left to right.
rotation: 0.03
zoom: 0.15
contrast: 0.2
flip_horizontal: true
