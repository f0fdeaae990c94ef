"""Alerts, pings and mail."""
