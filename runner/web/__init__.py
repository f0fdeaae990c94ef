"""The dashboard, the HTTP API and the metrics. The runner imports only `process`, which starts the rest."""
