"""The `trials` command: write the sheet if there is none, and else report on it."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from vla_robust.errors import InputError, check_choice
from vla_robust.records.runs import SHEET
from vla_robust.sheets.blinding import KEY, coded, read_key
from vla_robust.sheets.folder import claim_trials, is_blind, peek_at_sheet, read_sheet, sheet_was_written
from vla_robust.sheets.plan import Plan, read_plan
from vla_robust.sheets.sheet import SEPARATORS, write_sheet
from vla_robust.workflows.settings import TrialsConfig

COMMANDS = "commands.txt"
MOST_PRINTED = 200


def run_trials(config: TrialsConfig) -> None:
    if not config.plan and not config.output:
        raise InputError("Give plan=FILE to write a sheet, or output=DIR to read one. --help shows a plan.")
    check_choice("separator", config.separator, SEPARATORS)
    config.check_logger()
    file = Path(config.plan or "").expanduser()
    plan = read_plan(file) if config.plan else None
    folder = Path(config.output or f"outputs/trials-{file.stem}").expanduser()
    with claim_trials(folder, plan.settings if plan else None) as manifest:
        trials, begun = manifest["trials"], sheet_was_written(folder)
        rows = peek_at_sheet(folder)[0] if begun else []
        done = {row["trial"] for row in rows}
        if plan and len(done) < len(trials):
            _write_commands(plan, done, folder, manifest, begun)
        from vla_robust.workflows.trial_advice import blind_advice, size_lines

        if not begun:
            write_sheet(folder / SHEET, coded(manifest["settings"]), trials, SEPARATORS[config.separator])
            print(
                f"Wrote {len(trials)} trials to {folder / SHEET}.",
                *size_lines(manifest["settings"]),
                sep="\n",
            )
            print(_instructions(manifest))
            return
        if not done:
            print(f"No trial is marked done in {folder / SHEET} yet.\n{_instructions(manifest)}")
            return
        if is_blind(manifest) and not config.unblind and len(done) < len(trials):
            print(
                f"{len(done)} of {len(trials)} trials are done. The sheet is blind, so it has no report "
                "until all are, or until you add unblind=true.",
                blind_advice(folder, manifest, rows, config.baseline),
                sep="\n",
            )
            return
        read_sheet(folder)
        from vla_robust.reporting import write_report
        from vla_robust.workflows.tracking import end_with_report

        summary = write_report([folder], folder, config.baseline)
    end_with_report(config, summary, folder)


def _write_commands(
    plan: Plan, done: Collection[str], folder: Path, manifest: Mapping[str, Any], begun: bool
) -> None:
    """Once a sequential sheet has `begun`, only the next is printed, since it may be the last."""
    from vla_robust.workflows.trial_commands import blind_commands, trial_commands

    file, every = folder / COMMANDS, manifest["trials"]
    # Those that were passed over or set aside come last, or one of them would be the next for ever.
    reached = max((place for place, each in enumerate(every) if each["trial"] in done), default=0)
    trials = [each for each in (*every[reached:], *every[:reached]) if each["trial"] not in done]
    if plan.settings.get("blind"):
        commands = blind_commands(plan, trials, read_key(folder, manifest), folder)
    else:
        commands = list(trial_commands(plan, trials))
    file.write_text("".join(f"{command}\n" for command in commands), encoding="utf-8")
    print(
        *commands[: 1 if begun and plan.settings.get("sequential") else MOST_PRINTED],
        f"The commands of the trials still to run are in {file}.",
        sep="\n",
    )
    if not plan.rollout.exports:
        print(
            "List each export's folder under `exports` in the plan, and the commands are checked against it."
        )


def _instructions(manifest: Mapping[str, Any]) -> str:
    lines = []
    for task, weights in manifest["settings"]["subgoals"].items():
        shares = (f"{name} {weight / sum(weights.values()):.0%}" for name, weight in weights.items())
        lines.append(f"Progress in {task}: {', '.join(shares)}.")
    if is_blind(manifest):
        lines.append(
            f"The sheet is blind. {KEY} says what each code stands for: the operator must not open it."
        )
    return "\n".join(
        [
            *lines,
            "Run them from the top. For each, write yes under done, and yes or no under each goal and",
            "event. Save the sheet as CSV under the same name, and repeat this command for the report.",
        ]
    )
