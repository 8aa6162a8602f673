# No decay.
name: constant
