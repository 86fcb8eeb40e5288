"""The adapter of every LeRobot policy type that has none of its own."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor, nn

from vla_robust.core.observation import Window
from vla_robust.errors import InputError, first_line
from vla_robust.policies.adapters.generic.loading import load_pretrained
from vla_robust.policies.adapters.generic.probe import Probe
from vla_robust.policies.adapters.generic.ways import Postprocessed, Stepwise, Way
from vla_robust.policies.base import Encoding, Inputs, Policy
from vla_robust.policies.building import without_resnet_download
from vla_robust.policies.checkpoint.processors import SavedProcessor, saved_widths
from vla_robust.policies.dropout import generator_from, global_draws_from
from vla_robust.policies.families import check_trainable
from vla_robust.policies.override import NO_OVERRIDE, Override
from vla_robust.policies.processing import Images


@dataclass(frozen=True)
class _Unread(Encoding):
    """The inputs themselves: the processors run when a chunk is sampled, since they may keep state."""

    inputs: Inputs


class Generic(Policy):
    """`family_class` makes a subclass of it for each type. How the type runs is measured once, as `way`."""

    optional_cameras = optional_state = pads_state = loads_on_device = own_steps = True
    flow_matching = False

    @classmethod
    def offers(cls) -> frozenset[str]:
        return frozenset({"loss", "noise", "batching"})

    @classmethod
    def lacks(cls, config: Any) -> frozenset[str]:
        """A loss that needs rewards, or that imitates no actions, is one of reinforcement learning."""
        imitates = config.action_delta_indices is not None and config.reward_delta_indices is None
        return frozenset(() if imitates else {"loss"})

    @classmethod
    def configure(cls, entries: Mapping[str, Any], origin: str) -> Any:
        """Real-time chunking needs the last chunk as an argument, and makes `select_action` refuse."""
        chunking = any(field.name == "rtc_config" for field in fields(cls.config_class))
        return super().configure({**entries, "rtc_config": None} if chunking else entries, origin)

    @classmethod
    def restore(cls, config: Any, folder: Path) -> nn.Module:
        with without_resnet_download(config):
            return load_pretrained(cls.model_class, config, folder)

    @classmethod
    def saved_sizes(
        cls, config: Any, pre: SavedProcessor, post: SavedProcessor, cameras: Collection[str]
    ) -> tuple[int, int, int]:
        """The chunk size is the most that the config allows. Only the loaded policy knows it."""
        declared = [getattr(config, name, None) for name in ("chunk_size", "n_action_steps")]
        steps = sum(offset >= 0 for offset in config.action_delta_indices or ())
        widths = saved_widths(config, pre, post, cameras, cls.pads_state, cls.own_steps)
        return max(1, steps, *filter(None, declared)), *widths

    @cached_property
    def way(self) -> Way:
        try:
            with self._evaluating():
                return Probe(self).find_way()
        finally:
            vars(self).pop("way", None)
            self.forget()

    @property
    def capabilities(self) -> frozenset[str]:
        measured = {"noise": self.way.stochastic, "batching": self.way.batchable}
        return self.offers() - self.lacks(self.config) - {name for name in measured if not measured[name]}

    @property
    def stateful(self) -> bool:
        return self.way.stateful

    @property
    def expected_steps(self) -> int | None:
        return self.way.period if self.stateful else None

    @property
    def chunk_size(self) -> int:
        return self.way.chunk_size

    @property
    def history(self) -> int:
        return self.way.history

    @property
    def noise_shape(self) -> tuple[int, int]:
        return self.way.noise_shape or (self.chunk_size, self.action_dim)

    @property
    def window(self) -> Window:
        return Window(*(tuple(each or [0]) for each in self._offsets()))

    def verify(self) -> None:
        _ = self.way

    def reset(self) -> None:
        super().reset()
        self.forget()

    def resume(self) -> None:
        """No public method drops every type's queued actions, but `reset` does."""
        if isinstance(self.way, Stepwise):
            self.forget()

    def forget(self) -> None:
        for part in (self.lerobot, self.preprocessor, self.postprocessor):
            part.reset()

    def encode(
        self, frames: Images, state: Tensor, instructions: Sequence[str], override: Override = NO_OVERRIDE
    ) -> Encoding:
        self._check_override(override)
        self.raw_batch(frames, state, instructions, (self.history, self.history))
        return _Unread({}, ({name: frames[name] for name in self.cameras}, state, list(instructions)))

    def _sample(self, encoding: _Unread, noise: Tensor) -> Tensor:
        frames, state, instructions = encoding.inputs
        way, samples, chunks = self.way, torch.arange(len(noise)), []
        for group in samples.split(max(len(state), self.batch_size) if way.batchable else 1):
            rows, part = (group % len(state)).tolist(), noise[group]
            seen = {name: each[rows] for name, each in frames.items()}
            inputs = seen, state[rows], [instructions[row] for row in rows]
            with global_draws_from(generator_from(part), self.device):
                chunks.append(way.ask(self, inputs, **({"noise": part} if way.noise_shape else {})))
        return torch.cat(chunks)[..., : self.action_dim].to(self.device, copy=True)

    def _to_robot(self, chunk: Tensor, state: Tensor | None) -> Tensor:
        return self.way.to_robot(self, chunk, state).cpu()

    def _leftover(self, chunk: Tensor, steps: int, moved: Tensor) -> Tensor:
        absolute = isinstance(self.way, Postprocessed)
        return chunk[:, steps:] if absolute else super()._leftover(chunk, steps, moved)

    def process(self, batch: dict[str, Any]) -> dict[str, Any]:
        self.config.device = str(self.device)  # Some types send their tensors where it says.
        return super().process(batch)

    def loss(
        self,
        frames: Images,
        state: Tensor,
        instructions: Sequence[str],
        actions: Tensor,
        *,
        is_pad: Tensor | None = None,
        stale: Mapping[str, Tensor] | None = None,
        padding: Mapping[str, Tensor] | None = None,
        generator: torch.Generator,
    ) -> Tensor:
        """LeRobot's `forward`, on the batch that `lerobot-train` would make."""
        window, (seen, felt, _) = self.window, self._offsets()
        batch = self.raw_batch(frames, state, instructions, (len(window.frames), len(window.state)))
        batch[ACTION] = actions.float()
        pads = {ACTION: is_pad, OBS_STATE: (padding or {}).get(OBS_STATE)}
        pads |= {key: (padding or {}).get(self.inputs[name]) for name, key in self.cameras.items()}
        offsets = dict.fromkeys(self.cameras.values(), seen) | {OBS_STATE: felt, ACTION: window.actions}
        for key in (key for key in offsets if offsets[key] is not None):
            if key != ACTION and len(offsets[key]) == 1:
                batch[key] = batch[key][:, None]
            unpadded = torch.zeros(batch[key].shape[:2], dtype=torch.bool)
            batch[f"{key}_is_pad"] = unpadded if (pad := pads[key]) is None else pad
        try:
            with global_draws_from(generator, self.device):
                return self.lerobot(self.process(batch))[0]
        except (KeyError, NotImplementedError, ValueError) as error:
            raise InputError(
                f"LeRobot cannot train this {self.family} policy on frames, states, instructions and actions "
                f"({first_line(error)}). Change its config.json if that helps, or use `lerobot-train`."
            ) from error

    def components(self) -> dict[str, list[nn.Module]]:
        return {"model": [self.lerobot]}

    def set_trainable(self, components: Collection[str]) -> None:
        """What `lerobot-train` would train: a type may hold a tokenizer or a teacher that must not learn."""
        check_trainable(self.family, self.offers() - self.lacks(self.config), components)
        own = {*_weights_in(self.lerobot.get_optim_params())}
        for weight in self.parameters():
            weight.requires_grad_(weight.requires_grad and weight in own)
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError(f"The config of this {self.family} policy freezes all its weights. Change that.")

    def after_update(self) -> None:
        if callable(getattr(self.lerobot, "update", None)):  # As in `lerobot-train`, for moving averages.
            self.lerobot.update()

    def float(self) -> Self:
        """Some types cast their inputs to the config's dtype, and an export would be rounded to it."""
        if self.config.dtype is not None:
            self.config.dtype = torch.float32
        return super().float()

    def save_model(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """A type may write files of its own. Only our own LoRA has to be merged."""
        self.lerobot.save_pretrained(folder)
        if hasattr(self.lerobot, "peft_config"):
            super().save_model(folder, weights)

    def _sees_earlier_states(self) -> bool:
        return self.window.state[0] < 0

    def _offsets(self) -> tuple[Any, Any, Any]:
        """Of the frames, the states and the actions in a training sample. None means no axis of time."""
        shared = self.config.observation_delta_indices
        own = (getattr(self.config, f"{kind}_observation_delta_indices", None) for kind in ("image", "state"))
        seen, felt = (shared if each is None else each for each in own)
        return seen, felt, self.config.action_delta_indices

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """The same modes whoever asks first, who may be a Trainer."""
        modes = {module: module.training for module in self.modules()}
        calls, bias, self._bias = self.calls, self._bias, None
        self.eval()
        try:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self.device.type, enabled=False),
            ):
                yield
        finally:
            self.calls, self._bias = calls, bias
            for module, training in modes.items():
                module.training = training


def _weights_in(groups: Any) -> Iterator[Tensor]:
    """Types give their weights as a list, in an optimizer's groups, or by name."""
    if isinstance(groups, Tensor):
        yield groups
    elif isinstance(groups, Iterable) and not isinstance(groups, str):
        for each in groups.values() if isinstance(groups, Mapping) else groups:
            yield from _weights_in(each)
