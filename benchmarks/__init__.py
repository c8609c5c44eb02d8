"""Ratios against floors and peers, each measured within one run."""
