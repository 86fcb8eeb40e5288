"""The processors are those of the policies without indicators, under the names that LeRobot looks for."""

from lerobot.policies.smolvla.processor_smolvla import make_smolvla_pre_post_processors

from vla_robust.policies.builtin.processor_pocket import make_pocket_pre_post_processors

make_pocket_fresh_pre_post_processors = make_pocket_pre_post_processors
make_smolvla_fresh_pre_post_processors = make_smolvla_pre_post_processors
