"""Random tensor-, data- and pipeline-parallel jobs, as scenarios."""

import json
import random

import attrs

import headtail


@attrs.frozen
class Job:
    pp: int
    dp: int
    tp: int
    steps: int
    micro_batches: int
    jitter: int  # percent
    overlap: bool  # the gradients' all-reduce has a stream of its own
    own_streams: bool  # so do the transfers
    sync: bool

    @classmethod
    def draw(cls, dice: random.Random) -> "Job":
        pp, dp, tp = 1, 1, 1
        while pp * dp * tp < 3:
            pp, dp, tp = dice.choice([1, 1, 2, 4]), dice.choice([1, 2, 3, 4]), dice.choice([1, 2, 4])
        flags = (dice.random() < chance for chance in (0.5, 0.3, 0.8))
        return cls(
            pp, dp, tp, dice.choice([3, 5, 8]), dice.choice([1, 2, 4]), dice.choice([0, 5, 10, 20]), *flags
        )

    @property
    def ranks(self) -> int:
        return self.pp * self.dp * self.tp

    def scenario(self, faults=()):
        step = [
            self._timed(host="load_batch", time="1ms"),
            {"repeat": self.micro_batches, "steps": self._pass("forward", "2ms", "previous", "next")},
            {"repeat": self.micro_batches, "steps": self._pass("backward", "3ms", "next", "previous")},
            *self._beside(
                "comm" if self.overlap else "main", {"collective": "all_reduce", "group": "dp", "time": "1ms"}
            ),
            self._timed(kernel="optimizer", time="500us"),
            *([{"sync": "all"}] if self.sync else []),
        ]
        return {
            "mesh": {"pp": self.pp, "dp": self.dp, "tp": self.tp},
            "program": [{"repeat": self.steps, "steps": [{"span": "step", "steps": step}]}],
            "faults": list(faults),
        }

    def _timed(self, **step):
        return step | {"jitter": f"{self.jitter}%"}

    def _pass(self, name, time, source, target):
        def transfer(verb, peer):
            step = {verb: f"{verb}_{name}", "peer": peer, "group": "pp", "time": "100us"}
            return self._beside(verb if self.own_streams else "main", step, joined=verb == "recv")

        gather = {"collective": "all_gather", "group": "tp", "time": "200us"}
        return [
            *transfer("recv", source),
            self._timed(kernel=name, time=time),
            gather,
            *transfer("send", target),
        ]

    @staticmethod
    def _beside(stream, step, joined=True):
        if stream == "main":
            return [step]
        fork = [] if "recv" in step else [{"record": "ready"}, {"wait": "ready", "stream": stream}]
        join = [{"record": "done", "stream": stream}, {"wait": "done"}] if joined else []
        return [*fork, step | {"stream": stream}, *join]


def simulate(folder, scenario, **options):
    """A scenario is YAML text, or a mapping."""
    path = folder / "scenario.yaml"
    path.write_text(scenario if isinstance(scenario, str) else json.dumps(scenario))
    return headtail.simulate(path, **options)
