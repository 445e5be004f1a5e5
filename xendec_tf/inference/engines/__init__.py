"""What runs the weights: a run or an ensemble, a SavedModel, or CTranslate2. Engines see ids, and never text."""
