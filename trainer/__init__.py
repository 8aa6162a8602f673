"""One trial's work: data, model, training and export."""
