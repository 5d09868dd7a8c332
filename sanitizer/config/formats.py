"""Settings that only one format reads."""

from typing import Literal

from pydantic import Field

from sanitizer.config.section import PositiveInt, SettingsSection

BoxConvention = Literal["size", "corners"]
CocoAnnotations = Literal["instances", "person_keypoints", "panoptic", "stuff", "captions", "labels", "image_info"]


class CocoSettings(SettingsSection):
    boxes: BoxConvention = Field("size", description="`bbox` is left, top and `size`, or two `corners`")
    annotations: CocoAnnotations | None = Field(
        None, description="which files of a directory to read, such as `panoptic`; unset, those that suit `task`"
    )


class VocSettings(SettingsSection):
    one_based: bool = Field(False, description="pixels count from 1, so 1 is taken off `xmin` and `ymin`")


class SageMakerSettings(SettingsSection):
    attribute: str | None = Field(None, description="the label attribute; unset, the newest on each line")


class PairsSettings(SettingsSection):
    inputs: str | None = Field(None, description="the directory of the images, relative to the source")
    targets: str | None = Field(None, description="the directory of the masks or targets, relative to the source")
    kind: Literal["mask", "target"] | None = Field(None, description="unset, inferred from the directory's name")
    suffix: str | None = Field(
        None, description="the suffix of a mask's or target's name; unset, common ones such as `_mask`"
    )
    scale: PositiveInt | None = Field(
        None, description="a target's size divided by its input's; unset, the most common"
    )
    ignore: int | None = Field(255, description="the mask value that stands for no class")


class TableSettings(SettingsSection):
    columns: dict[str, str] = Field({}, description="a column for each role, as in `{image: file, class: tag}`")
    units: Literal["pixels", "shares"] | None = Field(
        None, description="`pixels`, or `shares` for fractions of the image; unset, pixels, except for Open Images"
    )
    bbox: Literal["size", "corners", "centers"] | None = Field(
        None, description="four numbers are left, top and `size`, two `corners`, or `centers` and size; unset, `size`"
    )
    class_columns: list[str] = Field([], description="the columns of 0 and 1, one for each class; unset, detected")
    separator: str | None = Field(
        None, min_length=1, description="what separates the classes in a cell; unset, a bar or a semicolon"
    )
    multi_label: bool = Field(
        False, description="an image has any number of classes, in one row or several; unset, detected"
    )
    extension: str = Field(".jpg", description="added to image names that have none")
