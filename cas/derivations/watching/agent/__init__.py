"""What runs beside and inside a step, on the standard library alone. `python` and `log` work on Python 3.8 too."""
