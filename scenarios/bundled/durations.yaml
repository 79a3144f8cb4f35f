description: Stopwatches time a tiling generator. The level decides which of them count.
params:
  level: 1
ranks: 1
services:
  durations:
    stopwatches: {SOLVE: 1}                     # counts only above level 1
  environment: {}                               # so that AUTOFUSE_DFX_FLAGS in your shell has no say
program:
  - durations: init                             # finalizes after its steps, which prints and clears
    level: $level
    steps:
      - repeat: 3
        steps:
          - stopwatch: GEN_MODEL_INFO
            steps:
              - {host: parse_graph, time: 250us}
              - stopwatch: SOLVE
                steps:
                  - {host: search_tiles, time: 1ms}
expect:
  durations[GEN_MODEL_INFO]: {count: 3, total_ns: 3.75ms, avg_ns: 1.25ms}
  devices[0].stopwatches.current: []
