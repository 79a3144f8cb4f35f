# Data-parallel training. Each layer's gradients are reduced on a second stream while the next
# layer's backward pass runs, so most of the communication is hidden: see the `exposed` column.
params: {ranks: 8, steps: 20}
ranks: $ranks
program:
  - repeat: $steps
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 2ms, jitter: 10%}
          - {kernel: forward, time: 6ms, jitter: 2%}
          - repeat: 4
            steps:
              - {kernel: backward, time: 3ms, jitter: 2%}
              - {record: gradients}
              - {wait: gradients, stream: comm}
              - {collective: all_reduce, stream: comm, size: 100MiB}
          - {record: reduced, stream: comm}
          - {wait: reduced}
          - {kernel: optimizer, time: 1ms}
          - {sync: all}
expect:
  verdict: healthy
  stragglers: []
  steps.median_ns: {min: 20ms, max: 30ms}
