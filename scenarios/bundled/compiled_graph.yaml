description: A compiled graph runs on two streams, which its events keep in order.
ranks: 2
graphs:
  block:                                        # or a real model: {file: model.om}
    weight_size: 48MiB
    memory_size: 20MiB
    zero_copy_memory_size: 4MiB
    tilings:
      cube: {key: 30, block_dim: 24, workspaces: [2MiB]}
    nodes:
      - {name: x, type: Data}
      - {name: attention, type: MatMul, inputs: [x], tiling: cube}
      - {name: attention_done, type: Send, event: 0}
      - {name: await_attention, type: Recv, event: 0, stream: 1}
      - {name: reduce, type: HcomAllReduce, inputs: [attention], stream: 1, user_stream_label: comm}
      - {name: reduce_done, type: Send, event: 1, stream: 1}
      - {name: mlp, type: MatMul, inputs: [x], tiling: cube}
      - {name: await_reduce, type: Recv, event: 1}
      - {name: add, type: Add, inputs: [reduce, mlp]}
      - {name: y, type: NetOutput, inputs: [add], outputs: [{shape: [256, 4096], dtype: float16}]}
program:
  - {load: block}
  - repeat: 10
    steps:
      - span: step
        steps:
          - {execute: block, time: 50us, times: {MatMul: 400us, reduce: 600us}}
          - {sync: all}
expect:
  steps.median_ns: 1.05ms                       # attention, reduce and add; mlp is hidden behind reduce
  devices[0].graphs[block]: {executions: 10, stream_num: 2, event_num: 2}
  devices[0].tiling: {ids: 2, results: 1}
