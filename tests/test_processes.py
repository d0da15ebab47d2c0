from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from hf_robusttrainer.arguments import METHODS

from .support import create_model, find_free_port, get_weights, run_python, run_training
from .task_support import TASK_TYPES


def run_two_processes(module, check=True):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local_addr=127.0.0.1", "--nproc_per_node=2"]
    return run_python(*launch, "-m", module, check=check)


def test_fsdp2_gives_the_results_of_ddp():
    assert run_two_processes("tests.sharded_processes").stdout.count("FSDP2 passed") == 2


def test_two_processes_agree_and_an_error_on_one_ends_both():
    result = run_two_processes("tests.two_processes", check=False)
    assert result.returncode and "a planned failure during a selection" in result.stderr, result.stderr[-3000:]
    for method in METHODS:
        for name in ("odd", "tiny", *[*TASK_TYPES, "stream"] * (method == "auto")):
            first, second = (torch.load(f"{method}-{name}-{rank}.pt") for rank in (0, 1))
            torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert (torch.load(f"{method}-odd-0.pt")[1] > 0.5).any()
        alone = run_training(parts={"model": create_model("fnn", dropout=0)}, optim="sgd", method=method)
        assert torch.allclose(torch.load(f"{method}-sgd.pt"), get_weights(alone), atol=2e-3)


@pytest.mark.parametrize("processes", [1, 2])
def test_killed_runs_resume_to_the_unbroken_result(processes):
    assert "2 of 2 resumed" in run_python("-m", "tests.drill", "--kills", 2, "--processes", processes).stdout


def test_two_machines_with_separate_directories_agree_and_resume():
    launch = "-m accelerate.commands.launch --multi_gpu --num_machines 2 --num_processes 2 --main_process_ip 127.0.0.1"
    launch += f" --main_process_port {find_free_port()} --machine_rank {{}} -m tests.two_machines"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: run_python(*launch.format(rank).split(), GLOO_SOCKET_IFNAME="lo"), (0, 1)))
    first, *others = (torch.load(f"machine-{rank}/{run}.pt") for rank in (0, 1) for run in ("unbroken", "resumed"))
    assert all(torch.equal(first[part], other[part]) for other in others for part in (0, 1))
    assert (first[1] > 0.5).any()
