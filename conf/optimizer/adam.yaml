# Adam.
name: adam
lr: 1.0e-3
