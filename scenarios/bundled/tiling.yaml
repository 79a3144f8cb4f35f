description: Kernels, operators and a super-kernel share tiling results, which a model file then holds once.
ranks: 2
tilings:
  small: {key: 30, block_dim: 8, workspaces: [3000], data: 08 00 00 00 40 00 00 00}
  large: {key: 31, block_dim: 48, workspaces: [16MiB, 3000]}
  clear: {key: 1, block_dim: 8, clear_atomic: true}
program:
  - {tiling: recover, id: 0, result: large}     # as from a model file; new ids go round it
  - {tiling: takeover, operator: scatter_add, result: large, atomic_result: clear}
  - tiling: takeover                            # a super-kernel hands over the results of its nodes
    operator: fused_block
    inner:
      - {operator: layer_norm, result: small}
      - {operator: gelu, result: small}
  - repeat: 10
    steps:
      - span: step
        steps:
          - {kernel: matmul, time: 300us, tiling: small}    # one id each, however often they run
          - {kernel: conv, time: 200us, tiling: small}
          - {tiling: get, operator: scatter_add, kind: atomic}
          - {kernel: scatter_add, time: 80us}
          - {sync: all}
expect:
  devices[0].tiling: {ids: 7, results: 3, saved_bytes: 348, lookups: 10, misses: 0}
