# @package _global_
# python -m trainer -m sweep=lr_decay data.path=DIR
# Which learning rate, and how should it decay? Each schedule's own settings are searched only where it is chosen.
sweep:
  n_trials: 30
  prune_after: 5
  space:
    schedule: [exponential, cosine, linear, plateau, constant]
    optimizer.lr: tag(log, interval(1e-4, 3e-2))
    schedule.warmup_epochs: [0, 1]
    schedule.decay_steps: tag(log, interval(30, 10000))
    schedule.decay_rate: interval(0.5, 0.99)
    schedule.factor: interval(0.1, 0.7)
