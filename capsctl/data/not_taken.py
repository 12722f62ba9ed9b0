"""Names the kinds of data that capsctl does not take, so that nobody has to guess why it fails."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from capsctl.data.image_files import count_by_suffix
from capsctl.errors import UserError

TEXT = "capsctl takes no text."
_WHY_NOT = {
    (".mp4", ".avi", ".mov", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".m4v"): (
        "capsctl takes no video. Save its frames as pictures, and keep each video's frames in one "
        "split with data.pattern."
    ),
    (".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".mgz"): (
        "capsctl takes no whole volumes as one sample. The preset `segment` draws masks on a NIfTI "
        "volume's slices. For a class or a number, save the slices as pictures."
    ),
    (".txt", ".pdf", ".doc", ".docx", ".rtf", ".html"): TEXT,
    (".wav",): "for sounds, give the preset `signals` a folder of them for each class.",
    (".mp3", ".flac", ".ogg", ".m4a", ".edf", ".bdf", ".hea", ".fif"): (
        "capsctl reads no signals in that format. Save them as WAV, CSV or NPY files, and use the "
        "preset `signals`."
    ),
}


def refuse_by_name(path: Path, files: Iterable[str]) -> None:
    """Refuse data with no samples, if its files are of a kind that is not taken, such as video."""
    names = [name.lower() for name in files]
    counts = Counter(
        (suffix, reason)
        for suffixes, reason in _WHY_NOT.items()
        for suffix in suffixes
        for name in names
        if name.endswith(suffix)
    )
    # A README among other files does not make them text.
    for (suffix, reason), count in counts.most_common(1):
        if 5 * count >= len(names):
            what = f"is a {suffix} file"
            if path.is_dir():
                what = f"holds no images, only {count_by_suffix(names)}"
            raise UserError(f"{path} {what}: {reason}")
