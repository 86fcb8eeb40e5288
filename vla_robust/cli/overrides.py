"""Makes Hydra's `key=value` arguments take ordinary paths, and answer a typo with the right key."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from typing import get_origin

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from vla_robust.cli.sweeps import asks_for_sweep
from vla_robust.envs.catalogue import ENVIRONMENTS
from vla_robust.workflows.parsing import plain_type, setting_types, unknown_setting

GROUPS = ("env", "recipe", "preset")
SWEEP_FUNCTIONS = "choice|glob|range|interval|sort|shuffle|tag|str|int|float|bool"


def prepare_arguments(arguments: Sequence[str], schema: type) -> list[str]:
    hints = [*setting_types(schema)]
    # Environments differ in the types of their settings, so none of those is taken for text.
    texts = {key for key, hint in hints if plain_type(hint) in (str, list[str])}
    hints += [each for env in ENVIRONMENTS.values() for each in setting_types(env, "env.")]
    lists = {key for key, hint in hints if get_origin(plain_type(hint)) is list}
    return [_prepare(argument, texts, lists, asks_for_sweep(arguments)) for argument in arguments]


def check_keys(config: DictConfig) -> None:
    """Refuse a key that the settings lack. Hydra would accept `+key=value`, and then silently drop it."""
    known = dict(_keys(config, ""))
    for key, is_setting in known.items():
        if not is_setting:
            raise unknown_setting(key, [name for name in known if known[name]])


def _keys(node: DictConfig, prefix: str) -> Iterator[tuple[str, bool]]:
    """Each dotted key under a dataclass, and whether that dataclass has it."""
    kind = OmegaConf.get_type(node)
    if is_dataclass(kind):
        names = {field.name for field in fields(kind)}
        for key, value in node.items_ex(resolve=False):
            yield f"{prefix}{key!s}", key in names
            if isinstance(value, DictConfig):
                yield from _keys(value, f"{prefix}{key!s}.")


def _prepare(argument: str, texts: Collection[str], lists: Collection[str], sweeping: bool) -> str:
    if label := re.fullmatch(r"((?:\w+\.)?labels)\.([^=]+)=(.*)", argument):
        # A label is free text, and a name such as fog:3+light is no key in Hydra's grammar.
        name, text = re.sub(r"[^\w/+@.-]", r"\\\g<0>", label[2]), label[3].replace("${", "\\${")
        return f"++{label[1]}={{{name}:{QuotedString(text, Quote.single).with_quotes()}}}"
    match = re.fullmatch(r"(?!hydra\b)(\w[\w.]*)=(.*)", argument)
    if not match or match[1] in GROUPS:
        return argument
    key, value = match.groups()
    spelt_out = partial(_spelt_out, key in texts, key in lists)
    if not sweeping:
        value = spelt_out(value)
    elif key in (*lists, *texts) and not re.search(rf"['\"\\]|\$\{{|^({SWEEP_FUNCTIONS})\(", value):
        # In a sweep, a comma outside brackets separates the jobs.
        value = ",".join(spelt_out(choice.strip()) for choice in re.split(r",(?![^\[]*\])", value))
    # Left to itself, Hydra answers a misspelt key by advising `+key=value`. This leaves it to `check_keys`.
    return f"++{key}={value}"


def _spelt_out(is_text: bool, is_list: bool, value: str) -> str:
    if value == "null":
        return value
    if is_list and not value.startswith("["):
        value = f"[{value}]"
    # Hydra's grammar refuses many characters that folder names have, such as accents, "~" and brackets.
    if is_text and not re.search(r"['\"]|\\[,(){}=]", value):
        items = [f"'{item.strip()}'" for item in value[1:-1].split(",") if item.strip()]
        value = f"[{','.join(items)}]" if is_list else f"'{value}'"
    return value
