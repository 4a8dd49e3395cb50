"""One job's pipeline, the scheduler, and reuse of finished work."""
