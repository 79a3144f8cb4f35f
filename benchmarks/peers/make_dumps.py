"""Write synthetic NCCL flight-recorder dumps (format 2.10) of a job with one stalled rank.

Usage: make_dumps.py OUT --ranks N --entries E --stall RANK
Tensor-parallel groups are rows of 8 ranks, data-parallel groups are the columns. The
stalled rank never launches a TP collective: its row waits for it, all other ranks wait
for that row in their DP group. Every ring has wrapped and holds exactly E entries.
"""

import argparse
import json
import struct
from pathlib import Path

WIDTH = 8
START_NS = 1_790_000_000_000_000_000
OUTER = [
    ("_call_impl", "torch/nn/modules/module.py", 1790),
    ("_wrapped_call_impl", "torch/nn/modules/module.py", 1779),
    ("forward", "model.py", 212),
    ("step", "train.py", 88),
    ("main", "train.py", 140),
    ("<module>", "train.py", 151),
]
# One training step: group, recorded name, Python function, input shape, output shape.
STEP = [
    ("tp", "nccl:_all_gather_base", "all_gather_into_tensor", [512, 4096], [4096, 4096]),
    ("tp", "nccl:_reduce_scatter_base", "reduce_scatter_tensor", [4096, 4096], [512, 4096]),
    ("tp", "nccl:all_reduce", "all_reduce", [4096], [4096]),
    ("dp", "nccl:all_reduce", "all_reduce", [13107200], [13107200]),
]


class Frame(dict):
    """A stack frame, written once per file and referred to afterwards."""


def stacks():
    def frame(name, filename, line):
        return Frame(name=name, filename=filename, line=line)

    wrapper, outer = frame("wrapper", "torch/distributed/c10d_logger.py", 83), [frame(*f) for f in OUTER]
    return [
        [
            frame(op[2], "torch/distributed/distributed_c10d.py", 3000 + 400 * i),
            wrapper,
            frame("forward", "layers.py", 40 + 7 * i),
            *outer[:2],
            frame("forward", "layers.py", 130),
            *outer,
        ]
        for i, op in enumerate(STEP)
    ]


def encode(top):
    """Pickle with the recorder's opcodes: protocol 2, only strings and frames memoised."""
    out, memo = bytearray(b"\x80\x02"), {}

    def remember(key):
        n = len(memo)
        index = bytes([n]) if n < 256 else struct.pack("<I", n)
        out.extend((b"q" if n < 256 else b"r") + index)
        memo[key] = (b"h" if n < 256 else b"j") + index

    def put(x):
        kind = type(x)
        key = x if kind is str else id(x) if kind is Frame else None
        if key in memo:
            out.extend(memo[key])
            return
        if kind is str:
            out.extend(b"X" + struct.pack("<I", len(x.encode())) + x.encode())
        elif kind is int:
            out.extend(
                b"K" + bytes([x])
                if 0 <= x < 256
                else b"M" + struct.pack("<H", x)
                if 0 <= x < 65536
                else b"J" + struct.pack("<i", x)
                if abs(x) < 2**31
                else b"\x8a\x08" + struct.pack("<q", x)
            )
        elif kind is float:
            out.extend(b"G" + struct.pack(">d", x))
        elif x is None or kind is bool:
            out.extend({None: b"N", True: b"\x88", False: b"\x89"}[x])
        else:
            opening, closing = {list: (b"](", b"e"), tuple: (b"", b"\x86")}.get(kind, (b"}(", b"u"))
            out.extend(opening)
            for item in [i for pair in x.items() for i in pair] if isinstance(x, dict) else x:
                put(item)
            out.extend(closing)
        if key is not None:
            remember(key)

    put(top)
    return bytes(out + b".")


def dump(rank, world, size, stall):
    row, column = divmod(rank, WIDTH)
    groups = {
        "default_pg": ("0", 0, range(world)),
        "tp": (str(1 + row), 1, range(row * WIDTH, (row + 1) * WIDTH)),
        "dp": (str(1 + world // WIDTH + column), 2, range(column, world, WIDTH)),
    }
    stall_at = (size // len(STEP) + 10) * len(STEP)
    done = stall_at if row == stall // WIDTH else stall_at + len(STEP) - 1
    launched = done + (rank != stall)
    enqueued, completed = {"default_pg": 1, "tp": 0, "dp": 0}, {"default_pg": 1}
    entries, frames = [], stacks()
    for i in range(launched):
        desc, name, _, shape_in, shape_out = STEP[i % len(STEP)]
        seq = enqueued[desc] = enqueued[desc] + 1
        created, finished = START_NS + i * 5_000_000 + (rank * 7919 + i * 104729) % 400_000, i < done
        if finished:
            completed[desc] = seq
        entries.append(
            {
                "frames": frames[i % len(STEP)],
                "record_id": i + 1,
                "pg_id": groups[desc][1],
                "process_group": (groups[desc][0], desc),
                "thread_name": "python",
                "thread_id": str(140_000_000_000_000 + rank * 4096),
                "collective_seq_id": seq,
                "p2p_seq_id": 0,
                "op_id": seq,
                "profiling_name": name,
                "time_created_ns": created,
                "input_sizes": [shape_in],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [shape_out],
                "output_dtypes": ["BFloat16"],
                "state": "completed" if finished else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": (created // 100_000_000 + 1) * 100_000_000 + rank
                if finished
                else None,
                "retired": finished,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    return {
        "version": "2.10",
        "pg_config": {
            name: {"name": name, "desc": desc, "ranks": str(list(ranks))}
            for desc, (name, _, ranks) in groups.items()
        },
        "comm_lib_version": "2.28.9",
        "pg_status": {
            str(pg_id): {
                "last_enqueued_collective": enqueued[desc],
                "last_started_collective": -1,
                "last_completed_collective": completed[desc],
            }
            for desc, (_, pg_id, _) in groups.items()
        },
        "entries": entries[-size:],
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--stall", type=int, default=11)
    args = parser.parse_args()
    if args.ranks < 2 * WIDTH or args.ranks % WIDTH or not 0 <= args.stall < args.ranks or args.entries < 1:
        parser.error("need --ranks a multiple of 8 from 16 up, --stall below it and --entries of 1 or more")
    args.out.mkdir(parents=True, exist_ok=True)
    for rank in range(args.ranks):
        (args.out / f"nccl_trace_rank_{rank}").write_bytes(
            encode(dump(rank, args.ranks, args.entries, args.stall))
        )
    story = f"Rank {args.stall} stalls; its TP group and then every DP group wait."
    truth = {"verdict": "hang", "culprits": [args.stall], "cause": "not_launched", "story": story}
    (args.out / "truth.json").write_text(json.dumps(truth, indent=1))


if __name__ == "__main__":
    main()
