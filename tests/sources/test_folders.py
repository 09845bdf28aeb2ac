"""Which files of a folder are read."""

from pathlib import Path

import pytest
from support import assert_fits_like, synthetic, write

FRAME = synthetic(rows=60)[["y", "a"]]


def put(path, content=FRAME):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".parquet"):
        content.to_parquet(path, index=False)
    else:
        write(path, content)
    return path


@pytest.mark.parametrize(
    "name",
    ["licenses.csv", "LICENSE.csv", "licences.txt", "license_2024.txt", "readme_scores.parquet"],
)
def test_data_named_like_a_document_is_read(regress, name):
    put("d/leases.csv", FRAME[:30])
    put(f"d/{name}", FRAME[30:])
    assert_fits_like(regress.json("d", "y ~ a"), "y ~ a", FRAME)


@pytest.mark.parametrize(
    "name", ["README", "readme.md", "ReadMe_first.txt", "LICENSE-MIT", "licence.txt", "License.pdf"]
)
def test_documents_are_skipped(regress, name):
    put("d/data.csv")
    put(f"d/{name}", "Some words.")
    assert_fits_like(regress.json("d", "y ~ a"), "y ~ a", FRAME)


def test_a_linked_subfolder_is_read_with_its_partition_column(regress):
    put("d/site=east/part.csv", FRAME[:30])
    put("archive/part.csv", FRAME[30:])
    Path("d/site=west").symlink_to("../archive")
    clean = FRAME.assign(site=["east"] * 30 + ["west"] * 30)
    assert_fits_like(regress.json("d", "y ~ site + a"), "y ~ site + a", clean)


@pytest.mark.parametrize(
    ("link", "target"),
    [("current", "year=2"), ("year=2/again", "."), ("up", ".."), ("a.csv", "year=2/part.csv")],
)
def test_no_link_adds_rows_twice_or_from_above(regress, link, target):
    put("d/year=1/part.csv", FRAME[:30])
    put("d/year=2/part.csv", FRAME[30:])
    put("unrelated.csv")
    Path("d", link).symlink_to(target)
    clean = FRAME.assign(year=[1] * 30 + [2] * 30)
    assert_fits_like(regress.json("d", "y ~ year + a"), "y ~ year + a", clean)


def test_an_input_behind_a_link_is_not_overwritten(regress):
    put("d/part.csv")
    put("archive/part.csv")
    Path("d/old").symlink_to("../archive")
    assert "is an input" in regress.refused("d", "y ~ a", "--save", "archive/part.csv", status=2)


TABLES = {
    "Delta": ("_delta_log/00000000000000000000.json", "site=east"),
    "Iceberg": ("metadata/00001-9c12.metadata.json", "data/site=east"),
    "Hudi": (".hoodie/hoodie.properties", "2024/01"),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("named", ["table", "parent", "partition", "files", "link"])
def test_a_table_with_a_log_is_refused(regress, kind, named):
    log, partition = TABLES[kind]
    put(f"lake/sales/{log}", "{}")
    files = [put(f"lake/sales/{partition}/{name}.parquet") for name in ("old", "new")]
    Path("d").mkdir()
    Path("d/link").symlink_to(f"../lake/sales/{partition}")
    paths = {
        "table": ["lake/sales"],
        "parent": ["lake"],
        "partition": [f"lake/sales/{partition}"],
        "files": files,
        "link": ["d"],
    }
    message = regress.refused(*paths[named], "y ~ a")
    assert kind in message
    assert "to_parquet" in message


@pytest.mark.parametrize("kind", ["Delta", "Iceberg"])
def test_an_export_that_is_kept_inside_a_table_is_read(regress, kind):
    put(f"sales/{TABLES[kind][0]}", "{}")
    put("sales/export/rows.parquet")
    assert_fits_like(regress.json("sales/export", "y ~ a"), "y ~ a", FRAME)


def test_a_metadata_folder_alone_makes_no_iceberg_table(regress):
    put("study/metadata/survey.metadata.json", "{}")
    put("study/data/rows.parquet")
    assert_fits_like(regress.json("study/data", "y ~ a"), "y ~ a", FRAME)
