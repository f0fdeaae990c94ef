"""The routes for programs: JSON queries and actions under /api, and /metrics."""
