"""The Hugging Face hub, or the mirror that HF_ENDPOINT names."""

import threading
from concurrent.futures import Future
from pathlib import Path

from verlkit.datasets.public import PublicSet
from verlkit.errors import VerlkitError, require_extra

ANSWER_WITHIN_SECONDS = 5.0


def require_hub(local_option: str) -> None:
    """Stop unless the hub answers. Left alone, the hub's libraries retry for minutes behind a firewall."""
    from huggingface_hub import constants, get_session

    if constants.HF_HUB_OFFLINE:
        return
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(get_session().head(constants.ENDPOINT, timeout=2 * ANSWER_WITHIN_SECONDS))
        except Exception as error:  # of requests or httpx, depending on the version
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # a name look-up obeys no timeout
    try:
        answer.result(ANSWER_WITHIN_SECONDS)
    except Exception as error:
        raise VerlkitError(
            f"cannot reach {constants.ENDPOINT}: {str(error) or f'no answer in {ANSWER_WITHIN_SECONDS:g} s'}. "
            f"{local_option}, set HF_ENDPOINT to a mirror, or set HF_HUB_OFFLINE=1 to use an earlier download"
        ) from error


def hub_files(dataset: PublicSet) -> dict[str, list[Path]]:
    """Download the set with `datasets`, and return the Arrow files that its cache holds for each split."""
    require_extra("data", "datasets")
    local_option = f"Pass a copy of {dataset.hub_id} with --local_dataset_path"
    require_hub(local_option)
    import datasets

    try:
        loaded = datasets.load_dataset(dataset.hub_id, dataset.config)
        parts = {ours: loaded[theirs].cache_files for ours, theirs in dataset.splits.items()}
    except Exception as error:  # the hub's libraries share no base class
        raise VerlkitError(f"cannot download {dataset.hub_id}: {error}\n{local_option}") from error
    return {split: [Path(part["filename"]) for part in files] for split, files in parts.items()}
