"""The ledger: what should be."""
