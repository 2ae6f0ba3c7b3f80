"""What every other package shares: errors, options, places, `Signature` and `Batch`."""
