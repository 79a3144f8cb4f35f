description: All five services. A model runs under API profiling, one rank falls behind, and the counter is cleared.
ranks: 4
services:
  heartbeat: {exec_timeout: 300s}               # samples every 100 s
  environment: {}
graphs:
  model:
    weight_size: 48MiB
    tilings:
      cube: {key: 30, block_dim: 24, workspaces: [2MiB]}
    nodes:
      - {name: x, type: Data}
      - {name: up, type: MatMul, inputs: [x], tiling: cube}
      - {name: down, type: MatMul, inputs: [up], tiling: cube}
      - {name: reduce, type: HcomAllReduce, inputs: [down]}
      - {name: y, type: NetOutput, inputs: [reduce]}
program:
  - api: aclmdlLoadFromFile
    steps:
      - durations: init
        steps:
          - {stopwatch: GEN_MODEL_INFO, steps: [{host: generate_tiling, time: 12ms}]}
      - {load: model}
  - repeat: 5
    steps:
      - &step
        span: step
        steps:
          - {host: load_batch, time: 2ms}
          - api: aclmdlExecute
            steps:
              - {execute: model, times: {MatMul: 400us, reduce: 600us}}
              - {sync: all}
  - {counter: clear}                            # as a communicator does when it resumes
  - {repeat: 3, steps: [*step]}
faults:
  - {slow: load_batch, rank: 2, occurrence: 5, factor: 125000}      # 250 s
expect:
  verdict: healthy
  heartbeat.stuck[0]: {ranks: [2], count: 4, at_ns: 200s}
  devices[0].counter: {launched: 3, head: 3, tail: 3}
  devices[0].op_counter.clears: 1
  durations[GEN_MODEL_INFO]: {count: 4, avg_ns: 12ms}
  api[aclmdlExecute].count: 32
  devices[0].tiling: {ids: 2, results: 1}
  devices[0].graphs[model].executions: 8
