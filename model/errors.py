"""The errors that a user can cause and mend. Their messages never quote a measurement."""


class ItocastError(Exception):
    """A mistake in what the user supplied. The message names the cause and the way out."""


class SpecError(ItocastError):
    """A spec that cannot be read, or that asks for something impossible."""


class DataError(ItocastError):
    """A file of records that cannot be used as it is."""


class CheckpointError(ItocastError):
    """A checkpoint that is missing, damaged or of a newer format."""


class TrainingError(ItocastError):
    """A fit that cannot start or cannot go on."""


class RequestError(ItocastError):
    """A request that cannot be answered. `pointer` is a JSON pointer to the field at fault."""

    def __init__(self, code: str, pointer: str, message: str) -> None:
        super().__init__(f"{pointer}: {message}" if pointer else message)
        self.code = code
        self.pointer = pointer
        self.message = message
