"""The selector: a small sdist through which plain pip gets the wheel that suits its machine."""
