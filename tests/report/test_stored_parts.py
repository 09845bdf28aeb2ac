"""A cluster writes parts to S3. The server is moto, on the loopback interface."""

from pathlib import Path

import pyarrow as pa
import pytest
from execute import test_cluster
from pyarrow import parquet
from sources import test_object_storage
from werkzeug.wrappers import Response

pytestmark = pytest.mark.xdist_group("stored-parts")

server = test_object_storage.server
bucket = test_object_storage.bucket
cluster = test_cluster.cluster

RESIDUALS = ["y ~ a + g", "--residuals", "--block-size", 2000]


def objects(bucket):
    """Return the content of every object but the markers of folders, by key."""
    client = bucket.server.client
    entries = client.list_objects_v2(Bucket=bucket.name).get("Contents", [])
    keys = [entry["Key"] for entry in entries if not entry["Key"].endswith("/")]
    return {key: client.get_object(Bucket=bucket.name, Key=key)["Body"].read() for key in keys}


def refuse(is_refused):
    """Return an interference that denies some requests, and quotes a secret as it does so."""
    text = "<Error><Code>AccessDenied</Code><Message>dummy-hidden-key</Message></Error>"
    return lambda request, _: Response(text, 403) if is_refused(request) else None


def test_the_parts_have_the_rows_of_the_local_file(regress, cluster, bucket):
    data = bucket.put("d.csv")
    regress.ok(data, *RESIDUALS, "-o", "local.parquet")
    regress.ok(data, *RESIDUALS, "-o", f"{bucket.url}/r.parquet", *cluster.option)

    parts = objects(bucket)
    del parts["d.csv"]
    assert len(parts) > 1
    assert list(parts) == [f"r.parquet/part-{number:05}.parquet" for number in range(len(parts))]
    table = pa.concat_tables(parquet.read_table(pa.BufferReader(part)) for part in parts.values())
    assert table.equals(parquet.read_table("local.parquet"))
    assert regress.ok(f"{bucket.url}/r.parquet", "y ~ fitted", "--get", "nobs").strip() == "300"
    assert [path.name for path in Path().iterdir()] == ["local.parquet"]


@pytest.mark.parametrize(
    ("key", "status", "reason"),
    [
        ("old.parquet", 3, "exists already"),
        ("folder.parquet", 3, "exists already"),
        ("in/r.parquet", 2, "inside an input folder"),
        ("", 2, "whole bucket"),
    ],
)
def test_nothing_is_replaced(regress, cluster, bucket, key, status, reason):
    for name in ("in/d.csv", "old.parquet", "folder.parquet/notes.csv"):
        bucket.put(name)
    before = objects(bucket)
    options = ["-o", f"{bucket.url}/{key}", "--format", "parquet", *cluster.option]
    assert reason in regress.refused(f"{bucket.url}/in/", *RESIDUALS, *options, status=status)
    assert objects(bucket) == before


def test_a_refused_write_is_reported_without_secrets(regress, cluster, server, bucket):
    data = bucket.put("d.csv")
    server.interfere = refuse(lambda request: request.method in ("PUT", "POST"))
    message = regress.refused(data, *RESIDUALS, "-o", f"{bucket.url}/r.parquet", *cluster.option)
    assert "r.parquet cannot be written, because access was refused" in message
    assert "hidden" not in message


def test_a_folder_whose_copying_failed_cannot_be_read(regress, cluster, server, bucket):
    data = bucket.put("d.csv")
    output = f"{bucket.url}/r.parquet"
    server.interfere = refuse(lambda request: request.path.endswith("part-00001.parquet"))
    assert "cannot be written" in regress.refused(data, *RESIDUALS, "-o", output, *cluster.option)

    server.interfere = None
    assert not any(key.startswith(".") for key in objects(bucket))  # The draft is gone.
    assert "UNFINISHED" in regress.refused(output, "y ~ a")
