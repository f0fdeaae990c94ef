"""Alerts, pings and mail.

`alerts` and `lookout` decide what is worth telling, and store it. The `courier` starts a short-lived `sender` for what
is due, so that neither a slow server nor the libraries that sending takes weigh on the runner.
"""
