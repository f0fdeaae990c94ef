"""One-off steps of setting a runner up."""
