"""The files of a saved model. Apart from the rest, so that loading a model needs none of the trainer's libraries."""

MODEL_FILE = "model.keras"
MODEL_CARD = "model.json"
MODEL_FORMAT = 1
