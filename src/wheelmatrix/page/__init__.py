"""The compatibility page: one self-contained HTML file that says what runs where, and how to install it.

``page`` writes it from the sections of ``model``. ``view`` gives the template what it shows, and ``offers``
gives the script what it looks up. The template, the style and the script are in ``assets``.
"""
