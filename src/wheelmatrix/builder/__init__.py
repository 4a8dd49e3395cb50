"""Carrying out a plan. Start reading at ``run``, and then at ``steps``."""
