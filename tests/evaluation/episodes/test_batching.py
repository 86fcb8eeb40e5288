"""Sharing steps and policy calls changes no row."""

from contextlib import closing, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from vla_robust.callbacks import SALT, Hold, MaskCamera, TemporalEnsemble
from vla_robust.control import Controller, Method
from vla_robust.control.hooks import all_batchable
from vla_robust.core.files import MANIFEST, write_json
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.evaluation.episodes.episode import play
from vla_robust.evaluation.episodes.scheduler import Scheduler, bundle_jobs
from vla_robust.evaluation.episodes.simulators import RemoteSimulator, Simulator
from vla_robust.evaluation.episodes.step_cache import saves
from vla_robust.evaluation.plan import Episode, Job, make_plan
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.faults import make_faults
from vla_robust.policies import load_policy

TASK = TabletopConfig(max_steps=24).describe().tasks[0]


class Meddle(Hold):
    """Changes a weight from the second replan, and scribbles on the frames that it is given."""

    def on_observation(self, controller, observation):
        observation.frames["scene"][:8] = 0
        return observation

    def on_encoding(self, controller, replan):
        if replan.index == 1:
            self._weight = controller.policy.adaptable_layers()[0].weight
            self._weight.neg_()

    def on_episode_end(self, controller):
        self._weight.neg_()


class Nudge(Method):
    """Parts from the other episodes between two replans."""

    batchable = True

    def on_episode_start(self, controller):
        self._steps = 0

    def on_action(self, controller, action):
        self._steps += 1
        return action + 0.1 * (self._steps == 7)


def make_jobs(stacks, faults, states=(0,)):
    return [
        Job(("policy", str(number), fault.label), None, stack, fault, Episode(TASK, state))
        for state in states
        for number, stack in enumerate(stacks)
        for fault in make_faults(faults)
    ]


def described(batching=True, weight_bytes=1e10):
    return SimpleNamespace(capabilities={"batching"} if batching else set(), weight_bytes=weight_bytes)


def untimed(row):
    del row["seconds"], row["traces"]["latency"]
    return row


@pytest.fixture(scope="module")
def policy():
    return load_policy("tabletop")


@pytest.fixture
def run(tabletop, policy):
    def control(job):
        return Controller(policy, 4, job.stack, actuation=tabletop.spec.actuation)

    def rows(jobs, batch=1, timed=False, simulators=None, coexists=False):
        simulators = simulators or [Simulator(lambda: nullcontext(tabletop))]
        scheduler = Scheduler(simulators, control, EvaluationSettings(), batch, coexists)
        found = {job.key: row for job, row in scheduler.run(bundle_jobs(jobs, len(jobs)))}
        return [found[job.key] if timed else untimed(found[job.key]) for job in jobs]

    return rows


@pytest.fixture(scope="module")
def remote():
    first, second = (RemoteSimulator(TabletopConfig().build, None, 60, lambda: None) for _ in range(2))
    with closing(first), closing(second):
        second.result(second.opened)
        yield [first, second]


def without_saves():
    env = TabletopConfig().build()
    env.__class__ = type("Subclass", (type(env),), {})
    return env


def test_episodes_that_run_together_equal_those_that_run_alone(run, tabletop, remote):
    faults = [
        "clean",
        "fog@replan:3",
        "view_small@replan:2",
        "delay_wrist:3@replan:3",
        "action_bias@replan:4",
    ]
    jobs = make_jobs([(Meddle(),), (), (Nudge(),)], faults)
    alone = [run([job])[0] for job in jobs]
    assert run(jobs) == alone
    with patch.object(tabletop, "save", lambda: None):
        assert run(jobs) == alone
    assert run(jobs, simulators=remote) == alone


def test_a_simulators_process_imports_no_torch(remote):
    def imported(cache):
        import sys

        return {"torch", "lightning", "lerobot", "mujoco"} & sys.modules.keys()

    assert remote[0].result(remote[0].ask(imported)) == {"mujoco"}


def test_a_simulator_in_another_process_is_asked_once_for_each_chunk(run, remote):
    with patch.object(remote[0], "ask", wraps=remote[0].ask) as ask:
        run(make_jobs([()], ["delay_wrist:3@replan:3"]), simulators=remote[:1])
    assert ask.call_count == 1 + 24 // 4


class Plain:
    """What `play` needs of a seat, on the simulator itself."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def begin(self, start):
        yield
        return self._env.reset(*start)

    def advance(self, move, likely, keep):
        yield
        return self._env.step(*move)


def plain_row(env, policy, job):
    """The loop with no shared step and no chunk from outside."""
    controller = Controller(policy, 4, job.stack, actuation=env.spec.actuation)
    episode = play(Plain(env), controller, job, EvaluationSettings())
    with pytest.raises(StopIteration) as end:
        while True:
            next(episode)
    return untimed(end.value.value)


def test_sharing_gives_the_rows_of_the_plain_loop(run, tabletop, policy, remote):
    stacks = [
        (),
        (Hold(),),
        (MaskCamera(), TemporalEnsemble()),
        (SALT(gate=False, steps=1, draws=1, skip_onset=True),),
    ]
    faults = ["clean", "fog@random", "view_small@replan:2", "blackout_wrist@replan:1", "action_bias@replan:1"]
    jobs = make_jobs(stacks, faults) + make_jobs([()], ["pgd@replan:3"])
    short = Episode(replace(TASK, max_steps=16), 0)
    jobs = [replace(job, episode=short, reference_steps=16) for job in jobs]
    rows = run(jobs)
    assert rows == [plain_row(tabletop, policy, job) for job in jobs] == run(jobs, simulators=remote)
    assert [row["fault_began"] for row in rows] == [None if row["fault"] == "clean" else True for row in rows]


def test_an_onset_that_waits_for_the_gripper_is_recorded(run, tabletop, policy, remote):
    (job,) = make_jobs([()], ["delay_wrist:3+view_small@closure"])
    job = replace(job, episode=Episode(replace(TASK, max_steps=80), 0))
    (row,) = run([job])
    assert row == plain_row(tabletop, policy, job) and row["fault_began"] and row["onset"] > 0
    assert run([job], simulators=remote) == [row]


def test_the_stretch_before_the_onset_is_computed_once(run, tabletop, policy):
    jobs = make_jobs([(), (Hold(),)], ["fog@replan:4", "lights_off@replan:4"])
    with (
        patch.object(type(tabletop), "step", autospec=True, side_effect=type(tabletop).step) as step,
        patch.object(policy, "sample", wraps=policy.sample) as sample,
    ):
        rows = run(jobs, timed=True)
    assert step.call_count == 16 + 4 * 8
    assert sample.call_count == 4 + 2 * 2
    first, second = (row["traces"]["latency"][0] for row in rows[:2])
    assert second > first / 5, "A chunk that is reused keeps its cost in the trace."


def test_a_batched_episode_does_not_depend_on_the_others_in_its_batch(run, policy, remote):
    stacks = [(), (TemporalEnsemble(),), (Meddle(),)]
    jobs = make_jobs(stacks, ["clean", "fog@replan:2"], states=(0, 1))
    with patch.object(policy, "sample", wraps=policy.sample) as sample:
        batched = run(jobs, batch=4)
    assert {len(call.args[1]) for call in sample.call_args_list} == {1, 5}
    assert batched == [run([job], batch=4)[0] for job in jobs] == run(jobs, batch=4, simulators=remote)
    for one, many in zip(run(jobs), batched, strict=True):
        torch.testing.assert_close(many["gaps"][1:], one["gaps"][1:], atol=2e-3, rtol=0)


def test_a_kernel_that_rounds_the_end_of_a_batch_otherwise_changes_no_row(run, policy):
    def uneven(encoding, noise, sample=policy.sample):
        chunks = sample(encoding, noise)
        chunks[-1] += 0.01
        return chunks

    jobs = make_jobs([()], ["clean"], states=range(3))
    with patch.object(policy, "sample", uneven):
        assert run(jobs, batch=3) == run(jobs[::-1], batch=3)[::-1]


def test_a_batch_is_read_from_the_device_once_whatever_its_episodes_do_with_their_chunks(run, policy):
    reads = []

    class OnDevice(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            result = super().__torch_function__(function, types, arguments, options)
            reads.append(function.__name__)
            return result.as_subclass(torch.Tensor) if function.__name__ == "cpu" else result

    def sample(encoding, noise, real=policy.sample):
        return real(encoding, noise).as_subclass(OnDevice)

    with patch.object(policy, "sample", sample):
        run(make_jobs([(TemporalEnsemble(),)], ["clean"], states=range(3)), batch=8)
    assert reads == ["float", "__getitem__", "cpu"] * (24 // 4)


def test_a_subclass_is_not_batchable_until_it_says_so():
    assert all_batchable([Hold(), Nudge()]) and not all_batchable([Hold(), Meddle()])


def test_a_subclass_or_a_wrapped_simulator_does_not_count_as_saving(tabletop):
    subclass = type("Subclass", (type(tabletop),), {"__init__": lambda self: None})()
    assert saves(tabletop) and not saves(subclass)
    for name in ("reset", "step"):
        with patch.object(tabletop, name):
            assert not saves(tabletop)


@pytest.mark.parametrize(("simulators", "coexists"), [(1, True), (3, False)])
def test_simulators_that_cannot_save_are_batched_too(run, policy, simulators, coexists):
    jobs = make_jobs([()], ["fog@replan:2"], states=range(3))
    own = [Simulator(without_saves) for _ in range(simulators)]
    with patch.object(policy, "sample", wraps=policy.sample) as sample:
        rows = run(jobs, batch=3, simulators=own, coexists=coexists)
    for simulator in own:
        simulator.close()
    assert sample.call_count == 24 // 4 and rows == run(jobs, batch=3)


def test_episodes_that_adapt_the_policy_take_turns_and_keep_their_updates_apart(run, policy, remote):
    jobs = make_jobs([(SALT(gate=False, steps=1, draws=1),), ()], ["fog@replan:1"], states=range(2))
    hooks, paused = [], SALT.paused

    def counting(salt):
        hooks.append(len(policy.adaptable_layers()[0]._forward_hooks))
        return paused(salt)

    with patch.object(SALT, "paused", counting):
        together = run(jobs, simulators=remote)
    assert max(hooks) == 2 and not policy.adaptable_layers()[0]._forward_hooks
    assert together == [run([job])[0] for job in jobs] and together[0]["gaps"] != together[1]["gaps"]


def test_a_policy_that_cannot_be_batched_has_one_episode_at_a_time(run, policy, remote):
    order = []

    class Noting(Method):
        batchable = True

        def on_episode_start(self, controller):
            order.append("start")

        def on_episode_end(self, controller):
            order.append("end")

    jobs = make_jobs([(Noting(),)], ["clean"], states=range(2))
    run(jobs, batch=2)
    with patch.object(type(policy), "batchable", False):
        run(jobs, simulators=remote)
    assert order == ["start", "start", "end", "end", "start", "end", "start", "end"]


def gpu_batch(output, methods=("frozen", "hold"), faults=("clean",), info=None, **settings):
    """The batch of such a run on a GPU, and what its manifest says of it."""
    plan = make_plan(TabletopConfig(), methods, faults, EvaluationSettings(**settings))
    settled = replace(plan, device="cuda").with_batch([info or described()], output)
    return settled.batch, settled.describe()["batch"]


def test_a_gpu_batches_by_default_only_if_it_can_batch_every_episode(tmp_path):
    assert gpu_batch(tmp_path) == (8, 8)
    assert gpu_batch(tmp_path, info=described(weight_bytes=2e6)) == (32, 32)
    for apart in ({"methods": ["frozen", "salt"]}, {"faults": ["clean", "pgd"]}, {"info": described(False)}):
        assert gpu_batch(tmp_path, **apart) == (1, 1)
        assert gpu_batch(tmp_path, **apart, batch=4) == (4, 4)


@pytest.mark.parametrize(("stored", "expected"), [({"batch": 1}, (1, 1)), ({"batch": 4}, (4, 4))])
def test_a_run_resumes_at_the_batch_that_it_began_with(tmp_path, stored, expected):
    write_json(tmp_path / MANIFEST, {"settings": stored})
    assert gpu_batch(tmp_path) == gpu_batch(tmp_path, batch=expected[0]) == expected


def test_a_replan_is_prepared_once_and_only_when_it_is_due(tabletop, policy):
    observation = tabletop.reset(TASK.name, 0, 0)
    with Controller(policy, 4) as controller:
        controller.reset(0)
        for call in (controller.prepare, controller.act):
            call(observation)
            with pytest.raises(RuntimeError, match="only when `replans_next`"):
                controller.prepare(observation)


def test_a_bundle_is_of_one_initial_state():
    jobs = make_jobs([()], ["clean", "fog", "lights_off"], states=range(2))
    assert [[len(each) for each in bundle_jobs(jobs, most)] for most in (100, 2)] == [[3, 3], [2, 1, 2, 1]]
