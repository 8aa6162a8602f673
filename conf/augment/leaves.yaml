# For things that may lie any way up.
flip_horizontal: true
flip_vertical: true
rotation: 0.5
fill: reflect
