# For things with an upright side and print: no flips.
rotation: 0.1
zoom: 0.15
contrast: 0.2
