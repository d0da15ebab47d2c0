from ..experiments import run_benchmark
from .data import DATASETS
from .steps import build_steps

if __name__ == "__main__":
    run_benchmark("sources", list(DATASETS), build_steps, None)
