"""What every other package shares: errors, records, arrays, `Signature` and `Batch`."""
