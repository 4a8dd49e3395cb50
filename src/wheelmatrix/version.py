"""The release of wheelmatrix."""

__version__ = "0.2.0"
