"""The paper's parts: noise, the crossover, the offspring, and the learner that runs their passes."""
