"""Code shared by the tree and the scan, which prune by quantized scores before computing exact distances."""
