# Four pipeline stages, each two ranks wide. Activations go to the next stage and gradients come
# back. The bubble shows as exposed communication: watch its share fall with `--set microbatches=32`.
params: {microbatches: 8}
mesh: {pp: 4, tp: 2}
groups:
  pp: {latency: 20us, bandwidth: 200Gb/s}
link: {latency: 3us, bandwidth: 300GB/s}
program:
  - repeat: 5
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 1ms, where: {pp: first}}
          - repeat: $microbatches
            steps:
              - {recv: activations, group: pp, peer: previous, count: [2048, 4096], dtype: bf16}
              - {kernel: forward, time: 4ms}
              - {collective: all_reduce, group: tp, count: [2048, 4096], dtype: bf16}
              - {send: activations, group: pp, peer: next, count: [2048, 4096], dtype: bf16}
          - repeat: $microbatches
            steps:
              - {recv: gradients, group: pp, peer: next, count: [2048, 4096], dtype: bf16}
              - {kernel: backward, time: 8ms}
              - {collective: all_reduce, group: tp, count: [2048, 4096], dtype: bf16}
              - {send: gradients, group: pp, peer: previous, count: [2048, 4096], dtype: bf16}
          - {sync: all}
expect: {verdict: healthy, steps.count: 5}
