description: The op counter moves only when the device gets there, and a clear starts it again.
ranks: 4
groups:
  tp: {size: 2}
program:
  - {counter: init}                             # a second communicator
  - {collective: broadcast, time: 1ms}          # warming up
  - {sync: all}
  - {counter: clear}
  - repeat: 3
    steps:
      - {kernel: gemm, time: 2ms}
      - {collective: all_gather, group: tp, time: 200us}
      - {collective: all_reduce, time: 1ms}
  - {sync: all}
faults:
  - {stall: gemm, rank: 3, occurrence: 3}
expect:
  verdict: hang
  culprits: [3]
  devices[0].counter: {launched: 6, head: 6, tail: 5}       # inside the last all_reduce
  devices[2].counter: {launched: 6, head: 5, tail: 4}       # inside the last all_gather
  devices[3].counter: {launched: 6, head: 4, tail: 4}       # launched, but behind the hung kernel
  devices[2].counter_groups[tp]: {head: 3, tail: 2}
  devices[0].op_counter: {references: 2, clears: 1}
  devices[0].ops.launched: 10                               # a clear leaves `ops` alone
