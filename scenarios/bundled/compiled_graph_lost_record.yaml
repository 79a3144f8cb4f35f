description: One rank runs a build of the graph that lacks an event's record, and its peers hang in their all-reduce.
ranks: 4
graphs:
  sound:
    nodes:
      - &matmul {name: matmul, type: MatMul}
      - {name: matmul_done, type: Send, event: 0}
      - &wait {name: await_matmul, type: Recv, event: 0, stream: 1}
      - &reduce {name: reduce, type: HcomAllReduce, inputs: [matmul], stream: 1}
  broken:
    nodes: [*matmul, *wait, *reduce]
program:
  - {load: sound, ranks: [0, 1, 3]}
  - {load: broken, ranks: [2]}
  - {execute: sound, time: 400us, ranks: [0, 1, 3]}
  - {execute: broken, time: 400us, ranks: [2]}
  - {sync: all}
expect: {verdict: hang, cause: stuck, culprits: [2]}
