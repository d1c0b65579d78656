"""Find a model's optional files, and never take one that was not fetched for one that is absent."""

import os
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors


def find_file(model: str | os.PathLike[str], name: str, revision: str | None) -> Path | None:
    """The path of a file in a model's folder or repository, or None if it surely has none."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder / name if (folder / name).is_file() else None
    repository = os.fspath(model)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # Its HTTP client has errors of its own.
        config = huggingface_hub.try_to_load_from_cache(
            repository, "config.json", revision=revision
        )
        snapshot = Path(config).parent if isinstance(config, str) else None
        if _is_not_found(error):
            with suppress(OSError):
                if snapshot:
                    _note_of_absence(repository, snapshot.name, name).touch()
            return None
        if snapshot and _is_known_to_be_absent(repository, snapshot.name, name):
            return None
        raise OSError(
            f"The file {name} of the 'model' {repository!r} could not be fetched, so it is not "
            "known how the model pools its vectors. Load the model once while online. Or, if you "
            f"have all its files, pass their folder{f' ({snapshot})' if snapshot else ''}. "
            f"The cause: {error}"
        ) from error


def _is_not_found(error: BaseException) -> bool:
    """A mirror's bare 404 arrives as the cause of the same error that being offline gives."""
    responses = (getattr(link, "response", None) for link in (error, error.__cause__))
    return any(getattr(response, "status_code", None) == 404 for response in responses)


def _is_known_to_be_absent(repository: str, commit: str, name: str) -> bool:
    """Whether an earlier request, or the list from a whole download, showed that."""
    cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=commit)
    if cached is not None:  # The marker of a file that does not exist.
        return not isinstance(cached, str)
    with suppress(errors.CachedRepoTreeNotFoundError):
        files = huggingface_hub.get_cached_repo_tree(repository, revision=commit)
        return all(file.path != name for file in files)
    with suppress(OSError):
        return _note_of_absence(repository, commit, name).exists()
    return False


def _note_of_absence(repository: str, commit: str, name: str) -> Path:
    """The Hub's own cache notes a missing file only when the Hub itself, and no mirror, said so."""
    folder = huggingface_hub.cached_assets_path("stackensemble", repository, commit)
    return folder / f"{name.replace('/', '--')}.absent"
