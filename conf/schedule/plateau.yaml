# The rate is multiplied by factor whenever the validation loss has not fallen for patience epochs.
name: plateau
factor: 0.3
patience: 2
