# Stochastic gradient descent with momentum.
name: sgd
lr: 1.0e-2
momentum: 0.9
