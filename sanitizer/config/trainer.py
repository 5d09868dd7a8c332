"""The limits of a particular trainer. Presets set them, and an unset limit accepts everything."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from sanitizer.codecs import CODECS
from sanitizer.config.section import PositiveInt, SettingsSection


def _split_commas(value: Any) -> Any:
    """Split a scalar at commas, so that `--set trainer.channels=1,3` needs no brackets."""
    return [item.strip() for item in str(value).split(",")] if isinstance(value, str | int) else value


if TYPE_CHECKING:
    CodecName = str
else:
    CodecName = Literal[*CODECS]
Extension = Annotated[str, AfterValidator(lambda extension: extension.lstrip(".").lower())]
CommaSeparated = BeforeValidator(_split_commas)


class TrainerSettings(SettingsSection):
    codecs: Annotated[list[CodecName] | None, CommaSeparated] = Field(
        None, description="`trainer-codec`: the codecs that the trainer decodes"
    )
    channels: Annotated[list[PositiveInt] | None, CommaSeparated] = Field(
        None, description="`trainer-channels`: the channel counts that the trainer accepts"
    )
    extensions: Annotated[list[Extension] | None, CommaSeparated] = Field(
        None, description="`trainer-extension`: the image extensions that the trainer accepts"
    )
    tiff_loader: Literal["opencv-pillow", "tifffile"] = Field(
        "opencv-pillow", description="`image-unsupported`: what must load a TIFF; `opencv-pillow` (both) or `tifffile`"
    )
    mixed_case_extensions: bool = Field(True, description="`trainer-extension`: whether `.Jpg` counts as `.jpg`")
    max_path_bytes: PositiveInt | None = Field(None, description="`trainer-path`: the maximum length of a path")
    unsafe_characters: str | None = Field(
        None, description="`trainer-path`: the characters that a path must not contain"
    )
    consecutive_classes: bool = Field(False, description="`trainer-classes`: whether the class ids must be 0 to n-1")
