"""Alerts, pings and mail.

`rules` and `monitor` decide what to report, and store it. `outbox` starts a short-lived `delivery` process for what is
due, so that the runner neither waits for a slow server nor loads the sending libraries. `channels` do the sending.
"""
