usage:
  mandatory-flags:
    desc: >-
      Install the gramfit package beside Snakemake first (`pip install .` in a clone).
      The flag lets jobs share warm worker processes.
    flags: --force-use-threads
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
    report: true
