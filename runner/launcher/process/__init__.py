"""Starting, tracking and ending processes."""
