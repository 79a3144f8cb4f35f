description: A rank hangs in its data loader. HCCL's heartbeat needs twenty minutes to say so.
ranks: 8
services:
  heartbeat: {exec_timeout: 1836s}              # samples every 612 s
program:
  - repeat: 20
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 200ms}
          - {kernel: gemm, time: 700ms}
          - {collective: all_reduce, time: 100ms}
          - {sync: all}
faults:
  - {stall: load_batch, rank: 5, occurrence: 12}
expect:
  verdict: hang
  culprits: [5]
  duration_ns: 11.9s                            # the heartbeat does not keep the run going
  heartbeat.blamed: [5]
  heartbeat.stuck[0]: {ranks: [5], count: 11, at_ns: 1224s, projected: true}
  heartbeat.timeout_at_ns: 1847.9s
