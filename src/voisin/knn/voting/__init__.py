"""Voting, which converts the neighbors of each query to a prediction."""
