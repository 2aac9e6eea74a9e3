"""Talk to an OpenAI-compatible server, with time-outs and bounded retries."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import requests
from requests.adapters import HTTPAdapter, Retry

from train.config.settings import Perturber, Server
from train.errors import RunError
from train.store.files import Row

KEPT = "Finished work is kept, and the same command resumes."


class Client:
    """Neither replies nor exceptions are quoted in its errors, since both may repeat the key."""

    def __init__(self, server: Server, section: str) -> None:
        self._server, self._section, self._session = server, section, requests.Session()
        retry = Retry(
            server.retries, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None
        )
        self._session.mount(str(server.url), HTTPAdapter(max_retries=retry, pool_maxsize=server.concurrency))
        if server.api_key_env:
            if not (key := os.environ.get(server.api_key_env, "").strip()):
                raise RunError(f"the environment variable that {section}.api_key_env names is not set")
            self._session.headers["Authorization"] = f"Bearer {key}"

    def send(self, path: str, body: Row | None = None, hint: str = "") -> requests.Response:
        """POST `body`, or GET without one. `hint` says what to do if the server refuses."""
        server, method = self._server, "GET" if body is None else "POST"
        url = f"{str(server.url).rstrip('/')}/{path}"
        try:
            response = self._session.request(method, url, json=body, timeout=server.timeout, allow_redirects=False)
        except requests.RequestException as error:
            tries = f"{server.retries + 1} tries of up to {server.timeout:g} s"
            raise RunError(f"{url} gave no usable reply in {tries} ({type(error).__name__}). {KEPT}") from None
        if response.status_code != 200:
            hint = hint or f"check the server's log, and the settings under {self._section}"
            raise RunError(f"{url} answered with status {response.status_code}; {hint}. {KEPT}")
        return response


def complete(perturber: Perturber, chats: Sequence[list[Row]]) -> Iterator[str]:
    """The perturber's reply to each chat, in order; "" for one that was truncated."""
    client, pool = Client(perturber, "score.perturber"), ThreadPoolExecutor(perturber.concurrency)

    def ask(messages: list[Row]) -> str:
        body = {"model": perturber.model, "messages": messages, "max_tokens": perturber.max_tokens, "temperature": 0}
        body = {key: value for key, value in (body | perturber.request).items() if value is not None}
        response = client.send("chat/completions", body)
        try:
            choice = response.json()["choices"][0]
            return "" if choice.get("finish_reason") == "length" else (choice["message"]["content"] or "").strip()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RunError(f"{perturber.url} answered with something that is not a chat completion. {KEPT}") from None

    try:
        yield from pool.map(ask, chats)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
