"""The dashboard, the HTTP API and the metrics. The runner imports only `server_process`, which starts the rest."""
