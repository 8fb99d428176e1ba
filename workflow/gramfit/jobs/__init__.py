"""The Snakemake jobs, their files and the worker processes that run them."""
