"""The key in `extra_info` for each of a table's other columns. verl hands that mapping to the reward function."""

from collections.abc import Iterable, Sequence

from verlkit.errors import InputError

MAX_COLUMNS = 1000

OUR_KEYS = ("split", "index", "question", "answer")
# verl 0.9.1 takes these for settings of the row: utils/dataset/rl_dataset.py and the tool agent loop.
READ_BY_VERL = ("index", "tools_kwargs", "interaction_kwargs", "need_tools_kwargs", "tool_selection")
# Its reward managers write over these. All but the first three come from the rollout's `extra_fields`.
WRITTEN_BY_VERL = (
    "num_turns",
    "rollout_reward_scores",
    "experiment_name",
    "raw_prompt",
    "turn_scores",
    "tool_rewards",
    "reward_extra_info",
    "global_steps",
    "min_global_steps",
    "max_global_steps",
    "num_cached_tokens",
    "kv_transfer_params",
    "prompt_ids",
    "prompt_logprobs",
    "teacher_ids",
    "teacher_logprobs",
    "spec_num_draft_tokens",
    "spec_num_accepted_tokens",
    "spec_num_verify_steps",
)
TAKEN_KEYS = frozenset(OUR_KEYS + READ_BY_VERL + WRITTEN_BY_VERL)

Header = tuple[str, ...]


class OtherColumns:
    """All the other columns of several tables or records, which need not each have the same ones."""

    def __init__(self, headers: Iterable[Header]) -> None:
        distinct_headers = list(dict.fromkeys(headers))
        self._names = {name for header in distinct_headers for name in header}
        if len(self._names) > MAX_COLUMNS:
            raise InputError(f"there are over {MAX_COLUMNS:,} other columns. Leave some out with --drop-column")
        # A column is its name, and how many before it in the header have that name.
        self._key_of: dict[tuple[str, int], str] = {}
        self._keys_of_header: dict[Header, list[str]] = {}
        for header in distinct_headers:
            columns = [(name, header[:place].count(name)) for place, name in enumerate(header)]
            for column in columns:
                if column not in self._key_of:
                    self._key_of[column] = self._free_key(*column)
            self._keys_of_header[header] = [self._key_of[column] for column in columns]
        self.keys = list(self._key_of.values())

    def _free_key(self, name: str, namesakes: int) -> str:
        if name not in TAKEN_KEYS and not namesakes:
            return name.encode(errors="backslashreplace").decode()
        key = f"column_{name}"
        while key in self._names or key in self._key_of.values():
            key += "_"
        return key

    def by_key(self, headers: Sequence[Header], rows: Sequence[tuple[str, ...]]) -> dict[str, Sequence[str]]:
        """The values of `rows` under every key. A row that lacks a column has empty text there."""
        if len(self._keys_of_header) == 1:
            return dict(zip(self.keys, zip(*rows, strict=True), strict=True))
        columns = {key: [""] * len(rows) for key in self.keys}
        for place, (header, values) in enumerate(zip(headers, rows, strict=True)):
            for key, value in zip(self._keys_of_header[header], values, strict=True):
                columns[key][place] = value
        return dict(columns)

    def notes(self) -> list[str]:
        return [
            f"the key {name!r} is taken, so that column is extra_info[{key!r}]"
            for (name, _), key in self._key_of.items()
            if key != name
        ]
