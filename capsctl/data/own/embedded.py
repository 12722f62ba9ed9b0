"""Images whose files lie inside a table, as in Hugging Face's Parquet files."""

from dataclasses import dataclass, field

from capsctl.data.image_readers import Embedded, Source
from capsctl.data.own.catalog import Catalog, stamp_files
from capsctl.data.own.records import parquet_files


@dataclass
class EmbeddedCatalog(Catalog):
    """Holds each image's encoded file in memory, by the name of its item."""

    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def has_files(self) -> bool:
        return False

    def image(self, index: int) -> Source:
        name = self.items[index].name
        return Embedded(self.place(name), self.files.get(name, b""))

    def read_ahead(self, indices: range) -> None:
        pass

    def place(self, name: str) -> str:
        return f"{self.source}:{name}"

    def stamp(self) -> str:
        tables = parquet_files(self.source) if self.source.is_dir() else [self.source]
        return stamp_files("", map(str, tables))
