"""Fitting of a k-NN adjustment: the additive model, and its weight relative to the vote."""
