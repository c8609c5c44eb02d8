"""The Kubernetes engine, and the ledger that lives in its cluster."""
