"""The solve pipeline: backend selection, execution, verification and recovery."""
