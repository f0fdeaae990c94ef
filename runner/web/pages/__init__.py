"""The HTML pages. Their templates are in ../templates."""
