# Nothing here would hang for ever. But one checkpoint takes longer than the group's timeout, so the
# watchdog of the ranks at the barrier kills the job. Try `--set timeout=30min`.
params: {timeout: 10min}
ranks: 8
groups:
  world: {timeout: $timeout}
program:
  - repeat: 5
    steps:
      - {kernel: train, time: 20min}
      - {sync: all}
      - {host: write_checkpoint, time: 4min, ranks: [0]}
      - {collective: barrier, time: 50us}
faults:
  - {slow: write_checkpoint, rank: 0, occurrence: 3, factor: 3}
expect: {verdict: hang, culprits: [0], cause: not_launched}
