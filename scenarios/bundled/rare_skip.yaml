description: A rank now and then leaves out the gradient all-reduce. Explore it, as few seeds show the hang.
params:
  steps: 50
  chance: 0.005%
mesh: {dp: 4, tp: 4}
program:
  - repeat: $steps
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 2ms, jitter: 20%}
          - {copy: batch_to_device, size: 8MiB}
          - {kernel: forward, time: 3ms, jitter: 5%}
          - {collective: all_gather, group: tp, time: 300us}
          - {kernel: backward, time: 6ms, jitter: 5%}
          - {record: gradients}
          - {wait: gradients, stream: comm}
          - {collective: all_reduce, group: dp, stream: comm, time: 1.5ms}
          - {record: reduced, stream: comm}
          - {wait: reduced}
          - {kernel: optimizer, time: 1ms}
          - {sync: all}
faults:
  - {skip: all_reduce, chance: $chance}  # as when a rank alone sees an overflow, and skips its update
  - {slow: load_batch, factor: 4, chance: 2%}  # harmless
expect: {verdict: healthy}
