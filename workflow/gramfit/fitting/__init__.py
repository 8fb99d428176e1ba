"""The states of a fit, and the loop that drives them. Begin with `driver.py`."""
