"""A data-parallel training loop on CPUs, with a fault to try on it.

    headtail record -o logs -- torchrun --nproc-per-node 3 examples/train.py --stall 1
    headtail watch logs

The spans are optional. They give the steps their times, and cost next to nothing when nothing records.
"""

import argparse
import os
import signal
import time

import torch
import torch.distributed as dist

import headtail

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--stall", type=int, metavar="RANK", help="this rank's loader hangs at step 20")
parser.add_argument("--kill", type=int, metavar="RANK", help="this rank is killed at step 20")
options = parser.parse_args()


@headtail.span
def load_batch(step):
    if step == 20 and dist.get_rank() == options.stall:
        time.sleep(3600)
    if step == 20 and dist.get_rank() == options.kill:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    inputs = torch.randn(64, 32)
    return inputs, inputs.sum(dim=1, keepdim=True)


def main():
    dist.init_process_group("gloo")
    layers = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(options.steps):
        with headtail.span("step"):
            inputs, targets = load_batch(step)
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            with headtail.span("backward"):
                loss.backward()
            optimizer.step()
    if dist.get_rank() == 0:
        print(f"loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
