"""Finding pretrained weights, on disk or on Hugging Face, and reading them with `transformers`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from plap.errors import PlapError, bullets, require
from plap.files import user_path

WEIGHTS_FILES = ("config.json", "model.safetensors")


@dataclass(frozen=True)
class Base:
    """The identity of pretrained weights."""

    name: str
    digest: str

    @classmethod
    def of(cls, name: str, weights: dict[str, Tensor]) -> Self:
        # In float16, so that a half-precision copy of the weights counts as the same model.
        digest = xxhash.xxh3_128()
        for key in sorted(weights):
            digest.update(key.encode())
            digest.update(weights[key].detach().half().contiguous().numpy().data)
        return cls(name, digest.hexdigest())


@dataclass(frozen=True, kw_only=True)
class Hub:
    """Where one kind of model comes from."""

    option: str
    """The command-line option that names it."""
    files: Sequence[str]
    short_names: Mapping[str, str]
    revisions: Mapping[str, str]

    def locate(self, source: str | Path) -> tuple[str, Path]:
        """The name and the local path of a short name, a repository, or a file or folder."""
        path = user_path(source)
        if path.exists():
            return path.resolve().name, path  # A checkpoint may be shared, so it never holds a user's path.
        repository = self.short_names.get(str(source), str(source))
        return repository, self.download(repository)

    def download(self, repository: str) -> Path:
        require(
            re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository)
            and not repository.endswith((".pth", ".pt", ".safetensors")),
            f"The {self.option} {repository!r} is not a file, a Hugging Face repository or one of "
            f"{', '.join(self.short_names)}.",
        )
        try:
            revision = self.revisions.get(repository)
            files = [huggingface_hub.hf_hub_download(repository, name, revision=revision) for name in self.files]
        except Exception as error:  # The hub's HTTP and storage clients each have error classes of their own.
            raise PlapError(
                f"Cannot fetch {repository} from Hugging Face ({''.join(str(error).splitlines()[:1]) or repr(error)}). "
                f"If that is its name, run the command again. Without a network, pass the weights as --{self.option} "
                "PATH."
            ) from error
        return Path(files[0]).parent


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """It would otherwise draw a progress bar, and list every stored tensor that the model does not need."""
    from transformers import logging

    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()


def read_pretrained(model_class: Any, folder: Path, what: str) -> Any:
    """A `transformers` model in float32, with none of its weights left random."""
    try:
        with quiet_transformers():
            model, report = model_class.from_pretrained(
                folder, dtype="float32", use_safetensors=True, output_loading_info=True, trust_remote_code=False
            )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise PlapError(f"Cannot load {what} from {folder}: {str(error).splitlines()[0]}") from error
    require(not report["missing_keys"], f"{folder} lacks weights of {what}:{bullets(sorted(report['missing_keys']))}")
    return model
