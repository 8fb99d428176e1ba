"""Zstandard, tar and Hive partitions."""

import bz2
import io
import tarfile
import zipfile
from pathlib import Path

import polars as pl
import pytest

from gramfit.errors import GramfitError
from gramfit.reading.file_formats import zstd
from harness import fit

TEXT = b"x,y\n1,3\n2,5\n4,9\n"
EXPECTED = pytest.approx({"Intercept": 1, "x": 2})


def write_tar(files, compression=""):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_zip(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
            archive.getinfo(name).compress_type = method  # in the central directory only
    return buffer.getvalue()


COMPRESSED_FILES = {
    "zip with documentation": write_zip(
        {"t.csv": TEXT, "README.txt": TEXT * 9, "codebook.xlsx": b"", "notes.txt": b"About"}
    ),
    "zstd": zstd.compress(TEXT),
    "zstd in two frames": zstd.compress(TEXT[:9]) + zstd.compress(TEXT[9:]),
    "tar": write_tar({"table": TEXT}),
    "tar.gz": write_tar({"a/._t.csv": b"\0", "a/t.csv": TEXT, "a/README": b"About"}, "gz"),
    "tar.zst": zstd.compress(write_tar({"t.csv": TEXT})),
}


@pytest.mark.parametrize("form", COMPRESSED_FILES)
def test_compressed_table_is_read(form):
    assert fit(COMPRESSED_FILES[form], "y ~ x").estimates == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zstd.compress(TEXT)[:-3], "damaged"),
        (b"\x28\xb5\x2f\xfd" + TEXT, "damaged"),
        (write_tar({"t.csv": TEXT * 100})[:900], "damaged"),
        (write_tar({"a.csv": TEXT, "b.csv": TEXT}), "holds 2 files"),
        (write_tar({"a.zst": COMPRESSED_FILES["zstd"]}), "Unpack it"),
        (write_zip({"survey.dta": b"", "preview.csv": TEXT}), "survey.dta.*preview.csv"),
        (write_zip({"survey.txt": TEXT * 9, "preview.csv": TEXT}), "preview.csv.*survey.txt"),
        (write_zip({"t.csv": TEXT})[:-30], "cut short"),
        (write_zip({"t.csv": TEXT}, method=9), "t.csv is compressed with Deflate64"),
        (write_tar({"a.csv": TEXT, "b.csv": TEXT})[:1024], "cut short after.*a.csv"),
        (write_tar({"a.csv": TEXT, "b.csv": TEXT})[:1100], "cut short after.*a.csv"),
        (write_tar({"t.csv": TEXT}, "gz")[:-6], "damaged"),
        (bz2.compress(TEXT)[:20] + bytes(40), "damaged"),
    ],
    ids=range(13),
)
def test_corrupt_or_multi_table_archive_is_rejected(content, message):
    with pytest.raises(GramfitError, match=message):
        fit(content, "y ~ x")


@pytest.mark.parametrize("source", ["sales", "sales/**/*.parquet"])
@pytest.mark.parametrize("keys_in_files", [False, True])
def test_hive_partitions_become_columns(source, keys_in_files):
    frame = pl.DataFrame({"x": [1, 2, 10, None], "g": ["a/b", "c d"] * 2, "y": [3, 5, 21, 0]})
    frame.lazy().sink_parquet(
        pl.PartitionBy("sales", key=["x", "g"], include_key=keys_in_files), mkdir=True
    )
    Path("sales/_SUCCESS").touch()
    actual = fit(None, "y ~ x", {"source": source})
    assert actual.estimates == EXPECTED and actual.metric.n_dropped == 1
    assert list(fit(None, "y ~ 0 + g", {"source": source}).estimates) == ["g[a/b]", "g[c d]"]
