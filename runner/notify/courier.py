"""Sends stored alerts, and looks out for tasks that are overdue or broken."""
