executor: cluster-generic
cluster-generic-submit-cmd: submit
cluster-generic-status-cmd: status
cluster-generic-cancel-cmd: cancel
jobs: 100  # how many Snakemake submits ahead; batch-tui's quotas decide how many run
seconds-between-status-checks: 2
