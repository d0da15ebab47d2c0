from pathlib import Path

import pandas as pd
from huggingface_hub import ModelCard

from hf_robusttrainer import LabelReport

from .loopback_hub import LoopbackHub
from .support import create_text_dataset, run_python


def test_pushes_with_the_real_client(tmp_path):
    with LoopbackHub() as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1", "HF_TOKEN": "hf_test"}
        result = run_python(
            "-m", "tests.hub_user", HF_HOME=str(tmp_path / "home"), HF_HUB_CACHE=str(tmp_path / "cache"), **settings
        )
        hub.shutdown()

    names = {name for name, _ in hub.uploads}
    assert {
        "checkpoint-6/model.safetensors",
        "checkpoint-6/_robust_state.safetensors",
        "final/model.safetensors",
    } <= names
    assert not [name for name in names if name.startswith("_") or name.endswith((".html", ".csv", ".parquet"))]
    assert "training_args.bin" in names and not [name for name, content in hub.uploads if b"hf_secret" in content]
    assert hub.tokens["me/bilstm"] == hub.tokens["me/command"] == {"Bearer hf_secret"}
    assert {name.partition("/")[0] for name in hub.repos["me/command"]} == {
        *("README.md", "config.json", "model.safetensors", "training_args.bin"),
        *("tokenizer.json", "tokenizer_config.json", "last-checkpoint"),
    }
    # The command's Bi-LSTM has the word in its vocabulary, as any tokenizer trained on the rows would.
    assert not [name for name, content in hub.uploads if b"confidential " in content]

    card = ModelCard(hub.repos["me/bilstm"]["README.md"].decode())
    assert "robusttrainer" in card.data.tags
    for expected in (
        "method `auto`",
        "`class_prior` = data",
        "The model disputes",
        "Validation Loss",
        "from scratch",
        "import hf_robusttrainer.models",
    ):
        assert expected in card.text
    assert rf"| a\|b | {list(create_text_dataset()['label']).count(0)} |" in card.text and r"\<i\>c" in card.text
    assert card.text.count("## Label noise") == 1

    assert "text" in LabelReport.load("out-report/audit").rows and "text" in LabelReport.load("work-report").rows
    assert "could not be pushed" in result.stderr and Path("refused/model.safetensors").is_file()
    assert len(pd.read_csv("predicted.csv")) == len(pd.read_csv("rows.csv"))
