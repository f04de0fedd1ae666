"""From observations to actions: the model, the batcher and sampling."""
