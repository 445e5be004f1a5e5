"""Search and scoring as TensorFlow graphs, shared by a run and its SavedModel."""
