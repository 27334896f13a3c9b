//! What every keelson program needs: logs, traces, metrics, probes, a TLS listener and shutdown.
