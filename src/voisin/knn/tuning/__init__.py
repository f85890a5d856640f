"""Automatic selection of k, the features, their weights, the metric and the vote for k-NN."""
