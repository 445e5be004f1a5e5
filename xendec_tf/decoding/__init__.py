"""Search and scoring as TensorFlow graphs, shared by the translator and the export."""
