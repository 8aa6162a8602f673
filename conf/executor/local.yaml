# One warm worker process on this machine.
name: local
