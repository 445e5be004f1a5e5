"""Public translation models, as settings, a vocabulary and weights of our own network. It needs no TensorFlow."""
