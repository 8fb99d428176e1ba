# The rules state their own memory and run time. Add your site's account and partition here,
# as `default-resources`, or keep them in a profile of your own.
executor: slurm
jobs: 100
retries: 2
latency-wait: 60
# Small models go to the cluster several at a time.
group-components: [models=4]
