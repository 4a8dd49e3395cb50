"""Whether a wheel runs on a machine, and which wheel of a release suits it best."""
