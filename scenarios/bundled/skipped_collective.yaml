# Rank 1 skips one all-reduce, as after `if loss.isnan(): continue`. Nothing hangs there: each of
# its later all-reduces meets the others' previous one. The job hangs at the very end, one short.
ranks: 4
program:
  - repeat: 10
    steps:
      - span: step
        steps:
          - {kernel: backward, time: 2ms}
          - {collective: all_reduce, time: 1ms}
          - {sync: all}
faults:
  - {skip: all_reduce, rank: 1, occurrence: 4}
expect:
  verdict: hang
  culprits: [1]
  cause: not_launched
  devices[1].counter.launched: 9
