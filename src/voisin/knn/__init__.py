"""The k-NN model: its settings, vote, tuning and explanations."""
