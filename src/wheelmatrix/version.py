"""The release of wheelmatrix."""

__version__ = "0.1.0"
