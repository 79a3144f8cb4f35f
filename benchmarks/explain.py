"""Times `headtail explain` and `headtail diff`: on a large trace beside `replay`, and on more and more ranks."""

from measure import DATA, HEADTAIL, cost_of, row, work_path

JOB = """mesh: {dp: %d, tp: 8}
program:
  - repeat: 10
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 1ms, jitter: 5%%}
          - repeat: 4
            steps: [{kernel: gemm, time: 2ms, jitter: 5%%}, {collective: all_gather, group: tp, time: 200us}]
          - {collective: all_reduce, group: dp, time: 1ms}
          - {sync: all}
faults: [{slow: gemm, rank: 5, factor: 2}]
"""


def beside_replay(job, source, *command):
    ours, replay = cost_of(HEADTAIL, *command, runs=2), cost_of(HEADTAIL, "replay", source, runs=2)
    row(job, ours, f"`replay`: {replay}", f"{ours.seconds / replay.seconds:.1f} times as long")


def main():
    if (large := DATA / "large").exists():
        beside_replay("`explain`, a trace of 559,000 events", large, "explain", large)
        pair = [DATA / "whatif" / "tf32_device_bound" / f"{side}.json.gz" for side in ("before", "after")]
        row("`diff`, two traces of five steps", cost_of(HEADTAIL, "diff", *pair))
    for ranks in (256, 1024):
        scenario, log = work_path(f"explain-{ranks}.yaml"), work_path(f"explain-{ranks}.htl")
        scenario.write_text(JOB % (ranks // 8))
        cost_of(HEADTAIL, "run", scenario, "-o", log, runs=1)
        beside_replay(f"`explain`, a log of {ranks:,} ranks", log, "explain", log)


if __name__ == "__main__":
    main()
