# Rules hand their work to warm worker processes, so they need none of their own.
force-use-threads: true
scheduler: greedy
keep-going: true
# gramfit's fingerprints decide what runs, so Snakemake need not compare params, code or inputs.
rerun-triggers: [mtime]
# After a kill, the next run carries on: gramfit's own lock ends with its process.
rerun-incomplete: true
nolock: true
quiet: [host]
