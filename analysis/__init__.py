"""What `highway evaluate`, `highway inspect` and `highway study` run: metrics, the gate report and the depth study."""
