"""The initialization, training and post-processing of an LVQ network."""
