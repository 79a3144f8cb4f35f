# Rank 3's data loader never returns. Its tensor-parallel peers wait for it, and the other ranks
# wait for those peers: seven ranks would time out, and none of them is at fault.
mesh: {dp: 2, tp: 4}
program:
  - repeat: 50
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 2ms}
          - {kernel: gemm, time: 800us}
          - {collective: all_gather, group: tp, time: 150us}
          - {collective: all_reduce, group: dp, time: 1.2ms}
          - {sync: all}
faults:
  - {stall: load_batch, rank: 3, occurrence: 40}
expect: {verdict: hang, culprits: [3], cause: not_launched}
