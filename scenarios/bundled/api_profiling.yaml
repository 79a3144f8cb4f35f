description: ACL calls are recorded only while the profiler runs, and nested ones count in full.
ranks: 1
services:
  profiling: off
program:
  - {api: aclmdlLoadFromFile, time: 40ms}       # before the start, so not recorded
  - {profiling: start}
  - api: aclopCompileAndExecute
    steps:
      - {api: opCompile, time: 8ms}
      - {kernel: cast, time: 30us}
  - repeat: 5
    steps:
      - {api: aclmdlSetDynamicBatchSize, time: 20us}
      - api: aclmdlExecute
        steps:
          - {kernel: model, time: 2ms}
          - {sync: all}
  - {api: aclmdlSetDynamicBatchSize, time: 5us, fails: true}
  - {profiling: stop}
  - {api: aclmdlUnload, time: 3ms}
expect:
  api[aclmdlExecute].count: 5
  api[aclopCompileAndExecute].total_ns: 8ms
  api[aclmdlSetDynamicBatchSize]: {count: 6, min_ns: 5us, max_ns: 20us}
  devices[0].profiling: {recording: false, unrecorded: 2, failed: 1}
