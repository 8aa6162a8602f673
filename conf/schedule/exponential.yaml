# The rate is multiplied by decay_rate over every decay_steps updates.
name: exponential
decay_steps: 10000
decay_rate: 0.9
