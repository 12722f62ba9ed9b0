"""The keys of the `data` section: which samples there are, and how they are read and split."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from capsctl import limits
from capsctl.config import inputs
from capsctl.config.augment import AugmentConfig
from capsctl.config.bands import BANDS, NO_BANDS, BandNumber, Bands, SceneConfig
from capsctl.config.data_needs import (
    ANY_CLASSES,
    CLOUDS,
    CLUSTERING,
    GENERATED,
    HAS_TASK,
    LABELS,
    MOVABLE,
    NEW_OWN,
    NO_CANVAS,
    OF_OWN_IMAGES,
    OTHER_DATA,
    OWN,
    OWN_OR_CLASSES,
    PAIRS,
    PLAIN_CLASSES,
    named,
)
from capsctl.config.masks import NO_MASKS, MasksConfig
from capsctl.config.registry import DATASETS, checked_options
from capsctl.config.section import Count, Need, Section, Share, key
from capsctl.config.signals import NO_SIGNALS, SignalsConfig
from capsctl.config.tables import ColumnsConfig, ListsConfig

__all__ = ["AugmentConfig", "ColumnsConfig", "DataConfig", "ListsConfig", "ResizeRule", "Side"]

Side = Annotated[int, Field(ge=1, le=limits.IMAGE_SIDE)]
ResizeRule = Literal["stretch", "pad", "crop"]


class DataConfig(Section):
    """The images, and how they are split and prepared."""

    shared: ClassVar = {"fixed": OTHER_DATA}

    name: str | None = key(
        None,
        "A [named data set](datasets.md)",
        clears=("data.path", "data.label", "data.source.", "published."),
    )
    source: dict[str, Any] = key(
        {}, "`data.source.NAME` is an option of a plug-in's data set", validate_default=True
    )
    root: str | None = key(
        None,
        "Where named data sets lie. Without it, `$CAPSCTL_DATA`, then `~/.cache/capsctl`",
        path=True,
        incidental=True,
        local=True,
        **MOVABLE,
    )
    download: bool = key(True, "Fetch missing files", incidental=True, local=True, **MOVABLE)
    path: str | None = key(
        None,
        "[Your own](../guides/own-images.md) folder, table or NPZ",
        path=True,
        clears=("data.name", "data.label", "data.source.", "published."),
        **MOVABLE,
    )
    label: str | None = key(
        None, "What results call the data", text=True, incidental=True, **MOVABLE
    )

    task: Literal["classes", "regression", "ordinal", "masks", "motions"] | None = key(
        None,
        "What is learned: `classes` (which is what unset means), numbers by `regression`, "
        "`ordinal` classes, which have an order, [`masks`](../guides/masks.md), or the "
        "`motions` of a transforming auto-encoder",
        needs=(HAS_TASK, OWN_OR_CLASSES),
        neutral="classes",
        later=True,
    )
    class_order: tuple[str, ...] | None = key(
        None,
        "The ordered classes, from lowest to highest. Without it, by the numbers in their names",
        needs=(Need("data.task=ordinal", "data.task", lambda c: c.data.task == "ordinal"),),
        later=True,
    )
    input: Literal["images", "signals", "scene", "points"] | None = key(
        None,
        "What goes in: `images`, [`signals`](../guides/signals.md), the patches of one "
        "[`scene`](../guides/bands.md), or the `points` of shapes. Without it, the named "
        "data set's kind, or images",
        later=True,
    )
    points: int = key(
        1024,
        "How many of a shape's points the network sees",
        ge=8,
        le=4096,
        needs=(CLOUDS,),
        later=True,
    )
    clusters: Annotated[int, Field(ge=2, le=10_000)] | None = key(
        None,
        "How many [clusters](../guides/no-labels.md) to find. Labels are then only for scoring",
        needs=(CLUSTERING,),
        later=True,
    )
    use_labels: bool = key(
        True,
        "`false` ignores the folders or columns that look like labels",
        needs=(OWN, CLUSTERING),
        later=True,
    )
    columns: ColumnsConfig = Field(default_factory=ColumnsConfig)
    image_dir: str | None = key(
        None, "Where a table's images lie", path="if it exists", **NEW_OWN | MOVABLE
    )
    sheet: str | tuple[str, ...] | None = key(
        None,
        "A workbook's sheet, or a list of sheets to read together. Without it, the active one",
        **NEW_OWN,
    )
    pattern: str | None = key(
        None,
        "A regular expression, searched in each file's relative path. Its named groups `label`, "
        "`group` and `split` say those, and any others are for `eval --by`",
        text=True,
        **NEW_OWN,
    )
    exclude: tuple[str, ...] | None = key(
        None,
        "A glob, or a list of them, of the files and folders that are no samples. `[]` says that "
        "all images are samples",
        **NEW_OWN,
    )
    masks: MasksConfig = Field(default_factory=MasksConfig)
    scene: SceneConfig = Field(default_factory=SceneConfig)
    signals: SignalsConfig = Field(default_factory=SignalsConfig)
    lists: ListsConfig = Field(default_factory=ListsConfig)
    resplit: bool = key(False, "Pool the given splits, and cut new ones", **NEW_OWN)
    label_map: dict[str, str | None] | None = key(
        None,
        "Old labels to new ones, as in `{kitten: cat, unsure: null}`, where null leaves those "
        "images out. `''` is a blank label",
        needs=(OWN, NO_MASKS),
        later=True,
    )
    uncertain: Literal["negative", "positive", "ignore"] | None = key(
        None,
        "What -1 means among labels of 0 and 1: `negative`, `positive`, or `ignore` to neither "
        "learn nor score it",
        needs=(OWN, LABELS, PLAIN_CLASSES),
        later=True,
    )
    subfolders: Literal["merge", "classes", "groups"] | None = key(
        None,
        "What the folders inside a class's folder are. Without it, merged with a warning",
        needs=(OWN, NO_MASKS),
        later=True,
    )
    multi_label: bool | None = key(
        None,
        "`true`: any number of labels an image. `false`: joined labels are one class's name",
        needs=(OWN, LABELS, PLAIN_CLASSES),
        neutral=False,
        later=True,
    )
    label_separator: str | None = key(
        None,
        "What joins the labels in a cell. Without it, a bar, semicolon, comma or space",
        text=True,
        needs=(
            OWN,
            Need("data.multi_label=true", "data.multi_label", lambda c: c.data.multi_label),
        ),
        later=True,
    )
    value_range: tuple[float, float] | None = key(
        None,
        "The stored values that mean black and white. Without it, found from the training images",
        **OF_OWN_IMAGES,
    )
    channel_axis: Annotated[int, Field(ge=-4, le=3)] | None = key(
        None,
        "Which axis of a TIFF or of an array holds the channels or bands, where that is unclear: "
        "counted from 0, or -1 for the last",
        **NEW_OWN,
    )
    bands: Bands = key(
        None,
        "`all`, or a list of [bands](../guides/bands.md) counted from 1, as in `[2,3,4,8-13]`. "
        "Without it, images are grey or RGB",
        **OF_OWN_IMAGES,
    )
    shown_bands: tuple[BandNumber, BandNumber, BandNumber] | None = key(
        None,
        "The bands that pictures show as red, green and blue. Without it, one from each third",
        needs=(BANDS,),
        incidental=True,
        later=True,
    )
    array: str | None = key(
        None,
        "The name of the array with the bands, in files that hold several",
        needs=(BANDS,),
        text=True,
        later=True,
    )
    duplicates: Literal["warn", "drop"] = key(
        "warn",
        "`drop` keeps one image of each set of copies: a test image, or else a validation image, "
        "if the set has one",
        **NEW_OWN,
    )

    image_size: tuple[Side, Side] | None = key(
        None,
        "A side, or `[height, width]`. Without it, the data's own",
        needs=(NO_CANVAS, NO_SIGNALS),
    )
    resize: ResizeRule = key(
        "stretch",
        "`pad` adds background, and `crop` cuts off the excess",
        needs=(NO_MASKS, NO_SIGNALS),
    )
    crop: tuple[Side, Side] | None = key(
        None,
        "The network sees a crop of this size: random in training, else central",
        needs=(NO_SIGNALS,),
    )
    channels: Annotated[int, Field(ge=1, le=3)] | None = key(
        None, "1 or 3. Without it, the images decide", needs=(OWN, NO_BANDS, NO_SIGNALS)
    )
    background: Literal["white", "black"] = key(
        "white", "Behind transparency and padding", needs=(NO_SIGNALS,)
    )
    skip_unreadable: bool = key(False, "Leave out broken images", needs=(OWN,), adjustable=True)
    standardize: Literal["none", "image", "dataset"] = key(
        "none",
        "By each image alone, or by the training set's channel statistics. A staged backbone takes "
        "timm's statistics, unless this is `image`",
        needs=(LABELS,),
    )
    augment: AugmentConfig = Field(default_factory=AugmentConfig)

    val_fraction: Share = key(
        0,
        "The share of training images held out, unless a validation split is given",
        needs=(Need("data.folds=null", "data.folds", lambda c: c.data.folds is None),),
    )
    test_fraction: float = key(
        0.15, "The share tested on, unless a test split is given", gt=0, lt=1, needs=(OWN,)
    )
    folds: Annotated[int, Field(ge=2, le=1000)] | None = key(
        None, "k-fold validation in place of `val_fraction`; the test split stays fixed"
    )
    fold: int = key(
        0,
        "The fold that is held out, counted from 0",
        ge=0,
        needs=(Need("data.folds", "data.folds", lambda c: c.data.folds),),
        incidental=True,
    )
    split_seed: Annotated[int, Field(ge=0, lt=2**32)] | None = key(
        None,
        "Fixes splits and subsets in place of `seed`, so that several seeds share one test set",
        later=True,
    )
    train_limit: Count | None = key(None, "A seeded, class-balanced subset", clears=("published.",))
    test_limit: Count | None = key(None, "A seeded, class-balanced subset", adjustable=True)
    balance: Literal["none", "weights", "sampling"] = key(
        "none",
        "For uneven classes; `best.pt` then follows balanced accuracy",
        needs=(LABELS, ANY_CLASSES),
    )

    generated_test_size: int = key(
        10_000, "Test images", ge=1, le=100_000_000, needs=named(*GENERATED), adjustable=True
    )
    digit_shift: int = key(
        4,
        "How far each digit moves; the authors' code uses 6",
        ge=0,
        le=6,
        needs=named(*PAIRS),
        adjustable=True,
    )
    antialias: bool = key(
        True,
        "`false` resizes as the authors' code does: from 96 to 48, it keeps every second pixel",
        needs=named("smallnorb"),
        later=True,
    )
    viewpoints: Literal["all", "novel-azimuth", "novel-elevation"] = key(
        "all",
        "Test on poses that training lacks",
        needs=named("smallnorb"),
        clears=("published.",),
    )

    @field_validator("source")
    @classmethod
    def _options_of_the_data_set(cls, options: Any, info: ValidationInfo) -> dict[str, Any]:
        return checked_options(DATASETS, info.data.get("name"), options)

    @field_validator("input", mode="before")
    @classmethod
    def _kind_of_the_data(cls, value: object, info: ValidationInfo) -> object:
        return inputs.checked_input(value, info.data.get("name"))

    _pattern = field_validator("pattern")(inputs.checked_pattern)
    _exclude = field_validator("exclude", mode="before")(inputs.one_glob_as_a_list)
    _class_order = field_validator("class_order")(inputs.checked_class_order)
    _sides = field_validator("image_size", "crop", mode="before")(inputs.one_side_as_a_square)
    _value_range = field_validator("value_range")(inputs.checked_value_range)
    _channels = field_validator("channels")(inputs.checked_channels)

    def seed_of_splits(self, seed: int) -> int:
        """Give the seed that cuts the splits of a run with this `seed`."""
        return seed if self.split_seed is None else self.split_seed

    @property
    def has_clouds(self) -> bool:
        """Say whether the samples are shapes, each given as a cloud of points."""
        named_clouds = self.name == "digit-clouds" and DATASETS.is_built_in(self.name)
        return named_clouds or (self.path is not None and self.input == "points")

    @property
    def is_unsupervised(self) -> bool:
        """Say whether training sees no labels, so that the data need not have any."""
        return bool(self.clusters) or self.task == "motions" or self.has_clouds

    @property
    def has_canvas(self) -> bool:
        """Say whether the data set draws its samples on a canvas of a fixed size."""
        return self.name in (*GENERATED, "affnist", "mnist-40")

    @property
    def title(self) -> str:
        """Return what results call this data."""
        return self.label or self.name or str(self.path).rstrip("/").rpartition("/")[2]
