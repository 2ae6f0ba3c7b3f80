"""The depth study and the gate report, which `highway study` and `highway inspect` run."""
