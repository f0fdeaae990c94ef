"""The means by which the learner sees what an import, or the code before it, does."""
