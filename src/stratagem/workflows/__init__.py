"""The workflows that every entry point calls: capture, snapshots and the steps of an experiment."""
