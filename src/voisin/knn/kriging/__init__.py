"""Training of the kriging covariance and of the learned metric, by gradient descent on leave-one-out loss."""
