"""What the manual shows and the walk through it does not run, each with its reason."""

import re

NOT_RUN = {
    r"^pip install '": "Download: the dependencies.",
    r"^apt-get ": "Download: system packages.",
    r"scratch\.family=smolvla": (
        "Download: SmolVLM2. See test_a_full_size_smolvla_trains_and_runs_in_evaluate_and_lerobot_eval."
    ),
    r"GR00T-N1\.7": (
        "Download: NVIDIA's checkpoint. "
        "See test_a_checkpoint_in_nvidias_format_becomes_a_policy_with_its_own_statistics."
    ),
    r"benchmarks/anchor_smolvla\.py": "Download: SmolVLM2.",
    r"^lerobot-rollout .*so101_follower": "Hardware. The walk rolls the joint export out on a simulated arm.",
    r"migrate_policy_normalization": (
        "See test_an_old_checkpoint_migrated_as_advised_acts_as_before_and_merges_with_its_export."
    ),
    r"^pytest|^\.ci/run": "It is this suite.",
    r"benchmarks\.restore|outputs/restore/": "See test_restores_benchmarks_make_their_runs_and_tables.",
    r"policy=outputs/(smolvla/policy|lerobot/act) .*methods=\[attention\]": (
        "Trained policies. See test_the_shares_are_those_of_the_models_own_queries_and_keys."
    ),
    r"benchmarks\.attention": "See test_the_attention_benchmark_trains_runs_and_prints_its_tables.",
    r"benchmarks\.smolvla": "Download: SmolVLM2. See test_every_stage_of_the_smolvla_benchmark_has_its_row.",
    r"benchmarks\.gate": "LIBERO. See test_the_false_alarm_rate_also_holds_for_a_few_repeatable_tasks.",
    r"benchmarks\.camera_health": "See test_the_camera_benchmark_reads_videos_and_counts_every_kind.",
    r"align .*live=": "Hardware. See test_a_live_camera_is_watched_until_it_is_back.",
    r"align .*(picture|other)=": "See test_a_picture_gives_the_way_back_and_the_exit_status.",
    r"benchmarks\.moved_camera": "See test_the_moved_camera_benchmark_agrees_with_evaluate.",
    r"benchmarks\.robosuite_tasks": "See test_the_robosuite_benchmark_trains_adapts_and_prints_its_tables.",
    r"benchmarks\.realign": "See test_the_footage_benchmark_recovers_its_warps.",
    r"benchmarks/dart\.py": "See test_darts_benchmark_agrees_with_evaluate.",
    r"policy=ws://|policies=.*pi0\.yaml|# pi0\.yaml|# droid\.yaml": (
        "A server. See test_a_served_policy_does_the_task_as_it_does_here."
    ),
    r"env=aloha": "Download: gym-aloha. See test_it_is_evaluated_by_name_and_what_it_lacks_is_missing.",
    r"benchmarks/environments\.py": "See test_lerobot_eval_takes_the_same_actions_from_the_same_seeds.",
    r"benchmarks/evaluation\.py": "See test_lerobot_eval_takes_the_same_actions_in_the_benchmark.",
    r"benchmarks\.throughput": "See test_the_throughput_benchmark_has_a_row_for_each_layout.",
    r"benchmarks/lerobot_\w+\.py": "See test_a_policy_from_lerobot_train_opens_in_lerobot_and_trains_on.",
    r"benchmarks\.interfaces": "See test_the_interfaces_benchmark_has_a_row_for_each_call_on_a_recording.",
    r"benchmarks/memory\.py": "See test_the_memory_benchmark_sees_the_rows_and_the_worker.",
    r"benchmarks/merge\.py": "See test_the_merge_benchmark_agrees_with_the_plain_rule.",
    r"benchmarks\.(gpu|large)": "A GPU. See test_the_gpu_command_runs_its_parts_at_tiny_size.",
    r"benchmarks\.policy_types": "See test_a_type_acts_as_in_lerobot_and_as_the_table_says.",
    r"benchmarks/offline\.py": "See test_the_offline_benchmark_joins_a_recording_to_the_simulator.",
    r"benchmarks/training\.py": "See test_the_training_benchmark_times_every_command.",
}
LAUNCHERS = {
    r"^torchrun( --\S+)* ": ("python ", "See test_the_real_torchrun_starts_a_job."),
    r"^srun( --\S+)* ": ("", "Slurm. See test_rank_zero_alone_records_and_evaluates."),
    r" trainer\.strategy=fsdp": ("", "See test_two_ranks_train_as_one_process_with_twice_the_batches."),
    r" hydra[/.]launcher\S+": (
        "",
        "Slurm. See test_submitted_evaluations_get_their_own_folders_and_the_rows_of_a_plain_command.",
    ),
}
"""The command runs in one process, with this in the place of its launcher."""


def excuse(step):
    return next((reason for pattern, reason in NOT_RUN.items() if re.search(pattern, step.text)), None)


def without_launcher(step):
    text = step.text
    for pattern, (replacement, _) in LAUNCHERS.items():
        text = re.sub(pattern, replacement, text)
    return step._replace(text=text)
