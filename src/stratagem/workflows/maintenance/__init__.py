"""Workflows that delete from the store or repair it: `forget`, `prune` and `repair`."""
