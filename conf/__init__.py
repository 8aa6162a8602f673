"""The built-in Hydra configs, installed as `trainer.conf`."""
