"""The lengths of the reference policy's clean rollouts, which place the random onsets."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vla_robust.evaluation.plan import Conditions, Episode
from vla_robust.files import cache_folder, write_json
from vla_robust.policies import PolicyInfo
from vla_robust.seeding import keyed_seed


class References:
    """A cache that every run with the same reference policy, environment, seed and platform shares."""

    def __init__(self, conditions: Conditions, policy: PolicyInfo, platform: Mapping[str, Any]) -> None:
        run = conditions.describe()
        env = run["env"]["config"] | {
            "tasks": None,
            "version": run["env"]["version"],
            "name": run["env"]["name"],
        }
        shared = {name: run[name] for name in ("seed", "executed_steps", "precision", "device")}
        identity = json.dumps([policy.hash, policy.cameras, env, shared, platform], sort_keys=True)
        self._folder = cache_folder() / "references" / f"{keyed_seed(identity):x}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def get(self, episode: Episode) -> int | None:
        """The rollout's steps, which for a failure are the time limit. None if it has not been run."""
        path = self._path(episode)
        return json.loads(path.read_text()) if path.exists() else None

    def put(self, episode: Episode, steps: int) -> None:
        write_json(self._path(episode), steps)

    def _path(self, episode: Episode) -> Path:
        return self._folder / f"{episode.task.name}.{episode.initial_state}.json"
