"""Keep secrets out of files, messages and W&B: refuse those that are recognised, and hide what might be one."""

import re
from typing import Any

from train.config.dotted import flatten
from train.errors import RunError
from train.store.files import Row, digest

_KEY = (
    r"(?:x[_-])?(?:api[_-]?key|(?:(?:hf|hub|access|auth|api|bearer)[_-]?)?token|(?:\w*_)?secret|password|authorization)"
)
_NAMED = re.compile(rf"(?:^[+~]*|[.{{]|\{{[^{{}}]*,)\s*['\"]?({_KEY})['\"]?\s*[=:](?!\s*null\b)", re.IGNORECASE)
_IN_URL = re.compile(rf"://[^/\s]*:[^/\s]*@|://\S*[?&](?:key|{_KEY})=", re.IGNORECASE)
# Of the settings that go to other programs unread, the text of these alone is shown.
_SHOWN = {"quantization", "kv_cache_dtype", "dtype", "load_format", "reasoning_effort"}
_STAND_INS = {"url": "https://hidden", "spawn": "hidden", "address": "hidden"}


def refuse_secrets(assignments: list[str]) -> None:
    """Refuse any `KEY=VALUE` that holds one. Hydra and its launchers copy settings to files that we do not control."""
    for assignment in assignments:
        named, key = _NAMED.search(assignment), assignment.partition("=")[0].lstrip("+~")
        if named or _IN_URL.search(assignment):
            found = f"the secret {named[1]}" if named else "a URL with a password or key"
            raise RunError(
                f"{key if '=' in assignment and ':' not in key else 'an argument'} holds {found}, and settings are "
                "stored and logged. Put it in the environment: HF_TOKEN for the Hub, or the variable that "
                "api_key_env names for a server."
            )


def refuse_secrets_in(config: Any) -> None:
    """The same for a whole configuration."""
    refuse_secrets([f"{key}={value}" for key, value in flatten(config).items() if value is not None])


def hidden(options: Row) -> Row:
    """Another program's options, with a digest in place of each text that is not known to be harmless."""
    plain = (bool, int, float, type(None))
    return {k: v if isinstance(v, plain) or k in _SHOWN else f"hidden-{digest(v)}" for k, v in options.items()}


def shown(settings: Row) -> Row:
    """Dumped settings as W&B and the job's outcome may hold them: without addresses, commands or unread text."""
    public: Row = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            public[key] = hidden(value) if key in ("request", "vllm") else shown(value)
        else:
            public[key] = value and _STAND_INS.get(key, value)
    return public
