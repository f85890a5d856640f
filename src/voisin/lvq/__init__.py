"""Learning vector quantization: the model, its initialization, the learning rules and the training loop."""
