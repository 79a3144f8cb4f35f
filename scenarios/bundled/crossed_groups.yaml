# Ranks 0 and 1 enter two groups in opposite order, so each waits for an op that the other has
# queued behind its own. Ranks 2 and 3 only wait for them.
ranks: 4
groups:
  experts: [0, 1]
  shards: [0, 1]
program:
  - {collective: all_to_all, group: experts, time: 1ms, ranks: [0]}
  - {collective: all_gather, group: shards, time: 1ms}
  - {collective: all_to_all, group: experts, time: 1ms, ranks: [1]}
  - {collective: all_reduce, time: 1ms}
  - {sync: all}
expect: {verdict: hang, culprits: [0, 1], cause: deadlock}
