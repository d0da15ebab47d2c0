"""Converting the state in checkpoints of formats 1 and 2 to the current one."""

from typing import Any

import torch

from .state import StateDict, add_prefix, strip_prefix


def _convert_format_1(header: dict[str, Any], state: StateDict) -> StateDict:
    """Return the state as format 2 has it. Format 1 scored all classes, and had no groups or embedding."""
    state = {key.replace("tallies:opinions", "tallies:sums"): value for key, value in state.items()}
    state |= {f"selection:{name}": header[name] for name in ("step", "history")}
    state["selection:second_weight"] = torch.zeros_like(state["selection:weight"])
    if "selector:testimony" in state:
        rows = torch.arange(state["selector:candidates"].shape[1], device=state["selector:candidates"].device)
        state["selector:classes"] = torch.arange(len(state["selector:noise.pair"]), device=rows.device)
        state["selector:out_of_fold"], state["selector:groups"] = state["selector:testimony"], rows
        state["selector:embedding"] = rows.new_zeros(len(rows), 1, dtype=torch.int8)
    return state


def _convert_probe_scores(selector: StateDict) -> StateDict:
    """Format 2 kept the probes' calibrated combination, which becomes a signal with one predictor."""
    if "out_of_fold" not in selector:
        return {}
    signal = {"embedding": selector["embedding"], "groups": selector["groups"]}
    if "candidates" not in selector:
        return signal | {"scores": selector.get("by_probes", selector["out_of_fold"][None])}
    ranks = selector["candidates"]
    log_counts = ranks[0].bincount(minlength=len(selector["classes"])).clamp(min=1).log()
    scores = (selector["out_of_fold"] - log_counts[ranks]).T
    return signal | {"scores": scores[None], "candidates": selector["classes"][ranks.T]}


def _convert_auto(state: StateDict) -> StateDict:
    best, sums = strip_prefix("best", state), strip_prefix("tallies", state)
    weights = {name.removeprefix("weights/"): value for name, value in best.items() if name.startswith("weights/")}
    converted = add_prefix("signal_0", _convert_probe_scores(strip_prefix("selector", state)))
    converted |= add_prefix(
        "best_weights",
        add_prefix("weights", weights) | {"epochs": best.get("epochs", []), "logits": best.get("logits")},
    )
    converted |= {"has_trained_head": state.get("start:had_trained_head", False), "has_seen_labels": False}
    # Format 2 kept sums for its memorization test only until that test had found memorization.
    converted["correction"] = 0.0 if "probation:sums" in state else 1.0
    if sums:
        converted |= add_prefix("logit_signal:scores", {"sums": sums["sums"], "counts": sums["visits"]})
    for old_name, name in (("probation:cleared", "cleared"), ("held_out:rows", "validation_rows")):
        if old_name in state:
            converted[name] = state[old_name]
    if "start:seen" in state:
        converted |= {"example_count": state["start:seen"], "later_counts": state["start:counts"]}
        converted["is_first_epoch"] = len(state["selection:history"]) == 1
        if top_rows := strip_prefix("worst", state):
            converted |= add_prefix(
                "top_rows", {"tokens": top_rows["label"].new_zeros(len(top_rows["label"]), 0)} | top_rows
            )
    return converted


def _convert_paper(state: StateDict) -> StateDict:
    converted = add_prefix("projection", strip_prefix("projection", state))
    if "selector:prototypes" in state:
        converted |= add_prefix(
            "prototypes", {"vectors": state["selector:prototypes"], "classes": state["selector:owners"]}
        )
    return converted


def migrate_state(header: dict[str, Any], state: StateDict) -> StateDict:
    """Return `state` in the current format."""
    if header["format_version"] > 2:
        return state
    if header["format_version"] == 1:
        state = _convert_format_1(header, state)
    posterior = strip_prefix("selection", state)
    converted = {"detection_step": posterior.pop("step"), "history": posterior.pop("history")}
    converted |= {"epoch_examples": state.get("plan:rows"), "fingerprint": header["data"]} | add_prefix(
        "posterior", posterior
    )
    return converted | (_convert_auto(state) if header["method"] == "auto" else _convert_paper(state))
