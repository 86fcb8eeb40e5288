"""One simulator and one policy at a time, on which jobs run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vla_robust.control import Controller
from vla_robust.envs.base import Env, EnvConfig
from vla_robust.envs.graphics import renderer_name
from vla_robust.errors import SimulatorError
from vla_robust.evaluation.episode import run_episode
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.policies import Policy, PolicyInfo, load_policy
from vla_robust.reporting.runs import Row


@dataclass
class Bench:
    """It starts and loads things on first use, so a fresh one can be sent to another process."""

    env: EnvConfig
    settings: EvaluationSettings
    executed_steps: int
    device: str
    threads: int
    tick: Callable[[], None] = lambda: None
    _simulator: Env | None = None
    _loaded: tuple[PolicyInfo, Policy] | None = None

    def inspect(self, policies: Sequence[PolicyInfo]) -> str:
        """Meet every error of loading and rendering before the run does. Returns the renderer's name."""
        for info in reversed(policies):
            self._policy(info)
            self.tick()
        simulator = self._started()
        simulator.reset(simulator.spec.tasks[0].name, 0, 0)
        return renderer_name()

    def run(self, job: Job) -> Row:
        settings = self.settings
        controller = Controller(
            self._policy(job.policy), self.executed_steps, job.stack, settings.precision == "bf16"
        )
        try:
            return run_episode(
                self._started(), controller, job, settings.seed, settings.thresholds, self.tick
            )
        except SimulatorError:
            self.close()
            raise

    def close(self) -> None:
        simulator, self._simulator = self._simulator, None
        if simulator:
            simulator.close()

    def _started(self) -> Env:
        self._simulator = self._simulator or self.env.build()
        return self._simulator

    def _policy(self, info: PolicyInfo) -> Policy:
        if self._loaded is None or self._loaded[0] != info:
            self._loaded = None  # Two large policies may not fit in memory.
            policy = load_policy(info.folder, device=self.device, cameras=info.contract.slots)
            self._loaded = info, policy.float() if self.settings.precision == "fp32" else policy
        return self._loaded[1]
