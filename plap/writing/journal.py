"""What an output folder already holds, and whether this run may carry on with it."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from plap.errors import bullets, require
from plap.files import LITTER, MANIFEST, WORK, refuse_foreign
from plap.options import describe_changes
from plap.shards.index import INDEX
from plap.shards.manifest import Manifest, read_manifest
from plap.shards.storage import Folder
from plap.writing.tasks import RELEASE, Receipt

_PLAN = f"{WORK}/plan.json"
_SHARD = re.compile(r"shard-\d{5,}-of-\d{5,}(\.parquet|\.json)?")


class Journal:
    """An unfinished set keeps its settings and a receipt for each complete shard under `.unfinished`."""

    def __init__(self, folder: Folder, settings: dict[str, Any], overwrite: bool) -> None:
        self.folder = folder
        self.settings = msgspec.json.decode(msgspec.json.encode(settings))
        self.overwrite = overwrite

    def check(self) -> Manifest | None:
        """Refuse, without writing, a folder that is not this run's. Returns its manifest if it is finished."""
        require(not self.folder.is_file(), f"{self.folder} is a file. Choose another --out.")
        names = self.folder.sizes().keys() - LITTER
        ours = MANIFEST in names or WORK in names
        foreign = [
            name for name in names - {MANIFEST, WORK} if not (ours and (name == INDEX or _SHARD.fullmatch(name)))
        ]
        if self.overwrite or MANIFEST not in names:
            refuse_foreign(self.folder, "a shard set", foreign)
        if self.overwrite:
            # A manifest with no shard beside it may be someone else's.
            if MANIFEST in names and names <= {MANIFEST, WORK}:
                read_manifest(self.folder)
            return None
        manifest = read_manifest(self.folder) if MANIFEST in names else None
        if earlier := manifest.settings if manifest else self._planned():
            self._refuse_changes(earlier)
        return manifest

    def begin(self) -> None:
        resumable = self._planned() == self.settings and MANIFEST not in self.folder.sizes()
        if self.overwrite and not resumable:
            # In this order, and before any shard, so that whatever a kill leaves is true.
            journal = [f"{WORK}/{name}" for name in self.folder.sizes(WORK) if name.endswith(".json")]
            for name in [*sorted(journal, reverse=True), MANIFEST]:
                self.folder.remove(name)
        if self._planned() is None:
            for name in filter(_SHARD.fullmatch, self.folder.sizes()):
                self.folder.remove(name)
            with suppress(FileExistsError):
                self.folder.claim(_PLAN, msgspec.json.encode(self.settings))
        self._refuse_changes(self._planned() or {})

    def record(self, receipt: Receipt) -> None:
        self.folder.write(f"{WORK}/{receipt.shard.path}.receipt.json", msgspec.json.encode(receipt))

    def receipts(self) -> dict[str, Receipt]:
        receipts = []
        for name in self.folder.sizes(WORK):
            if name.endswith(".receipt.json"):
                # A power cut may have emptied it, and then its shard is made again.
                with suppress(msgspec.DecodeError):
                    receipts.append(msgspec.json.decode(self.folder.read(f"{WORK}/{name}"), type=Receipt))
        # Another release may read the same inputs differently, and one set must not mix two readings.
        return {receipt.shard.path: receipt for receipt in receipts if receipt.release == RELEASE}

    def _planned(self) -> dict[str, Any] | None:
        try:
            return msgspec.json.decode(self.folder.read(_PLAN))
        except FileNotFoundError:
            return None

    def _refuse_changes(self, earlier: dict[str, Any]) -> None:
        # A set from before this setting was recorded may be checked and repaired under either value.
        earlier = {"keep_metadata": self.settings.get("keep_metadata")} | earlier
        changes = describe_changes(earlier, self.settings)
        require(
            not changes,
            f"{self.folder} was begun with other settings or inputs:{bullets(changes)}\n"
            "Choose another --out, or pass --overwrite to start again.",
        )
