"""GPUs, archs and toolkits: their tables, the rule for GPU code, and a ``Vendor`` for each maker."""
