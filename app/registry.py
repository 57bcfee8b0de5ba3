"""The models that a server offers."""

import logging
from pathlib import Path

from model.checkpoint import Checkpoint, is_checkpoint, load
from model.errors import CheckpointError

log = logging.getLogger("itocast")


class Registry:
    """Each checkpoint folder inside one folder, under its spec's name. A bad one is skipped."""

    def __init__(self, folder: Path) -> None:
        self.models: dict[str, Checkpoint] = {}
        for each in [folder] if is_checkpoint(folder) else sorted(folder.glob("*")):
            if not is_checkpoint(each):
                continue
            try:
                checkpoint = load(each)
            except CheckpointError as error:
                log.error("Not serving %s: %s", each, error)
                continue
            name = checkpoint.manifest.spec.name
            if self.models.setdefault(name, checkpoint) is not checkpoint:
                log.error('Not serving %s: another checkpoint is already named "%s".', each, name)
