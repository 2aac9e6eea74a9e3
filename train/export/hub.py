"""Upload to the Hugging Face Hub. Nothing goes there unless a `push` setting names a repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from train.config.settings import Push
from train.errors import RunError, first_line

_CONTENT = (".safetensors", ".bin", ".arrow", ".parquet")


def check_repository(settings: Push, key: str) -> list[str]:
    """Refuse a user who is not logged in, and a public repository for a private push. Returns the files there."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    api, repository = HfApi(), getattr(settings, key)
    with _explained(settings, key):
        api.whoami()
        try:
            found = api.repo_info(repository, repo_type=_kind(key))
        except RepositoryNotFoundError:
            return []
    if settings.private and not found.private:  # creating it again would not make it private
        raise RunError(f"push.{key}={repository} exists and is public; name another, or set push.private=false")
    return [file.rfilename for file in getattr(found, "siblings", None) or []]


def push(settings: Push, key: str, folder: Path) -> str:
    """Upload `folder` to the repository that `push.KEY` names, and return its address."""
    from huggingface_hub import HfApi

    api, repository = HfApi(), getattr(settings, key)
    for name in check_repository(settings, key):
        if name.endswith(_CONTENT) and not (folder / name).exists():
            raise RunError(f"push.{key}={repository} holds {name}, which could be loaded in place of this upload")
    with _explained(settings, key):
        url = api.create_repo(repository, repo_type=_kind(key), private=settings.private, exist_ok=True)
        message = f"Upload {folder.parent.name} from ttsprune"
        api.upload_folder(repo_id=repository, repo_type=_kind(key), folder_path=folder, commit_message=message)
    return str(url)


def _kind(key: str) -> str:
    return "dataset" if key == "rows" else "model"


@contextmanager
def _explained(settings: Push, key: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"push.{key}={getattr(settings, key)}: {first_line(error)}"
        raise RunError(f"{cause}\nA push needs a token that may write there; finished stages are kept.") from error
