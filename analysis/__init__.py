"""What `evaluate`, `inspect` and `study` run: metrics, the gate report and the depth study."""
