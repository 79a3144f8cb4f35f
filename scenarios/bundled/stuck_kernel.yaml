# A kernel on rank 2 never ends. Its host has launched the all-reduce like everyone else, so the
# launched counts agree; only the head, which moves when the device gets there, is one behind.
ranks: 4
program:
  - repeat: 10
    steps:
      - span: step
        steps:
          - {kernel: attention, time: 3ms}
          - {collective: all_reduce, time: 1ms}
          - {sync: all}
faults:
  - {stall: attention, rank: 2, occurrence: 7}
expect:
  verdict: hang
  culprits: [2]
  cause: stuck
  devices[2].counter: {launched: 7, head: 6, tail: 6}
  devices[0].counter: {launched: 7, head: 7, tail: 6}
