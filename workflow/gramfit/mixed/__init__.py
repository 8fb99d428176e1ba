"""The likelihood of a linear mixed model and its optimization. It sees only arrays."""
