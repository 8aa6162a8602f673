# RMSprop.
name: rmsprop
lr: 1.0e-3
rho: 0.9
momentum: 0.0
