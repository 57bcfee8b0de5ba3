"""The server's settings, each also an `ITOCAST_*` variable."""

from pydantic import DirectoryPath, Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ITOCAST_", env_ignore_empty=True)

    models: DirectoryPath | None = None
    """A folder of checkpoint folders. By default, the bundled models."""
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
