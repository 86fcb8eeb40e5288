"""The user's consent to run code that a checkpoint names. A checkpoint cannot give it itself."""

import os

from vla_robust.errors import InputError

TRUST = "VLA_ROBUST_TRUST_REMOTE_CODE"


def trusted() -> bool:
    return os.environ.get(TRUST) == "1"


def check_consent(error: BaseException, folder: object) -> None:
    """If a loader's `error` asks for consent, say how to give it here. Its own advice is LeRobot's flag."""
    cause: BaseException | None = error
    while cause and not trusted():
        if "trust_remote_code=true" in str(cause).lower():
            raise InputError(
                f"The policy {folder} needs to run code that is not LeRobot's ({str(error)[:300]}). "
                f"If you have reviewed that code, put {TRUST}=1 before this command, and not that flag."
            ) from error
        cause = cause.__cause__
