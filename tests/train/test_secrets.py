"""A secret in a setting reaches no file and no message."""

import pytest

from tests.runs import command, run_here, settings_for
from train.config.secrets import refuse_secrets
from train.errors import RunError

SECRETS = [
    "score.perturber.url='http://me:SECRET@127.0.0.1/v1'",
    "score.perturber.url='http://127.0.0.1/v1?api_key=SECRET'",
    "+generate.vllm.hf_token=SECRET",
    "+score.perturber.request.api_key=SECRET",
    "+score.perturber.request={top_k:1,api_key:SECRET}",
    "+score.perturber.request.extra_headers.Authorization=SECRET",
    "+sft.trainer.hub_token=SECRET",
    "data.train='https://me:SECRET@127.0.0.1/rows.csv'",
]


def holds_it(out):
    return [file for file in out.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]


@pytest.mark.parametrize("setting", SECRETS)
def test_a_secret_is_refused_on_the_command_line_and_in_the_configuration(setting):
    for refuse in (lambda: refuse_secrets([setting]), lambda: settings_for("model.name=x", setting)):
        with pytest.raises(RunError, match="Put it in the environment") as refusal:
            refuse()
        assert "SECRET" not in str(refusal.value)


def test_settings_that_only_speak_of_secrets_pass():
    allowed = [
        "score.perturber.api_key_env=KEY",
        "model.system='Never say a password: it is rude.'",
        "rate_unit=tokens",
    ]
    refuse_secrets(allowed)
    assert settings_for("model.name=x", *allowed).score.perturber.api_key_env == "KEY"


def test_a_sweep_stores_no_secret_from_the_command_line_or_a_recipe(smoke, out, tmp_path):
    (tmp_path / "mine" / "recipe").mkdir(parents=True)
    (tmp_path / "mine" / "recipe" / "own.yaml").write_text(
        "# @package _global_\ngenerate: {vllm: {hf_token: SECRET}}\n"
    )
    for given in ([SECRETS[3]], ["--config-dir=mine", "recipe=own"]):
        assert "SECRET" not in command("-m", "rate=0.3,0.5", *smoke[1:], *given[::-1], status=1)
    assert holds_it(out) == []


def test_text_that_goes_to_a_server_unread_is_in_no_card_record_manifest_or_run(smoke, out, monkeypatch):
    def complete(settings, chats):
        assert settings.request["x_tenant"] == "SECRET"
        return (chat[-1]["content"].rpartition("\n")[2] + " Not so." for chat in chats)

    monkeypatch.setattr("train.decoding.server.complete", complete)
    server = ["model=m", "url='http://127.0.0.1:9/SECRET'"]
    options = [*(f"score.perturber.{setting}" for setting in server), "+score.perturber.request.x_tenant=SECRET"]
    run_here(*smoke, *options, "sft.steps=1", "evaluate.max_tokens=2", "wandb.mode=offline")
    assert holds_it(out) == []
