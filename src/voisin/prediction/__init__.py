"""Code that k-NN and LVQ share: the model protocols, predictions, explanations and class weights."""
