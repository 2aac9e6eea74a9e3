"""Chat completions from an OpenAI-compatible server, with time-outs and bounded retries."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import requests
from requests.adapters import HTTPAdapter, Retry

from train.config.settings import Perturber
from train.errors import RunError
from train.store.files import Row

_KEPT = "Finished traces are kept, and the same command resumes."


def complete(perturber: Perturber, chats: Sequence[list[Row]]) -> Iterator[str]:
    """A reply to each chat, in order; "" for one that was cut off."""
    retry = Retry(
        perturber.retries, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None
    )
    session, pool = requests.Session(), ThreadPoolExecutor(perturber.concurrency)
    session.mount(str(perturber.url), HTTPAdapter(max_retries=retry, pool_maxsize=perturber.concurrency))
    if perturber.api_key_env:
        session.headers["Authorization"] = f"Bearer {os.environ[perturber.api_key_env].strip()}"
    try:
        yield from pool.map(partial(_ask, session, perturber), chats)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _ask(session: requests.Session, perturber: Perturber, messages: list[Row]) -> str:
    url = f"{str(perturber.url).rstrip('/')}/chat/completions"
    body = {"model": perturber.model, "messages": messages, "max_tokens": perturber.max_tokens, "temperature": 0}
    body = {key: value for key, value in (body | perturber.request).items() if value is not None}
    # Neither the reply nor the exception is quoted: both may repeat the key.
    try:
        response = session.post(url, json=body, timeout=perturber.timeout, allow_redirects=False)
    except requests.RequestException as error:
        tries = f"{perturber.retries + 1} tries of up to {perturber.timeout:g} s"
        raise RunError(f"{url} gave no usable reply in {tries} ({type(error).__name__}). {_KEPT}") from None
    if response.status_code != 200:
        hint = "check score.perturber.url, .model, .api_key_env and .request"
        raise RunError(f"{url} answered with status {response.status_code}; {hint}. {_KEPT}")
    try:
        choice = response.json()["choices"][0]
        return "" if choice.get("finish_reason") == "length" else (choice["message"]["content"] or "").strip()
    except (ValueError, LookupError, TypeError, AttributeError):
        raise RunError(f"{url} answered with something that is not a chat completion. {_KEPT}") from None
