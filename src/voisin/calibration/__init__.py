"""Post-processing of predictions: decision thresholds, conformal prediction and novelty scores."""
