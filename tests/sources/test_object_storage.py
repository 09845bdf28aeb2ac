"""Reading from S3. The server is moto, on the loopback interface, and nothing else is contacted."""

import bz2
import gzip
import io
import logging
import lzma
import os
import socket
import subprocess
import sys
import threading
import traceback
import uuid
import zipfile
from pathlib import Path

import boto3
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from execute import test_cluster
from moto.server import create_backend_app
from pyarrow import fs
from support import assert_fits_like, synthetic, write
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

import regcli
from regcli.sources.object_storage import ObjectVersion

pytestmark = pytest.mark.xdist_group("storage")

FRAME = synthetic(rows=300)[["y", "a", "b", "g"]]
# This is larger than the first request fetches.
LARGE = synthetic(rows=16_000)[["y", "a", "b", "g"]]
FORMULA = "y ~ a + b"
SECRETS = {
    "AWS_ACCESS_KEY_ID": "dummy-hidden-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-hidden-secret",
    "AWS_SESSION_TOKEN": "dummy-hidden-token",
}


class Server:
    """An S3 server that records its replies. `interfere(request, reply)` may alter a reply."""

    def __init__(self):
        self.app = create_backend_app("s3")
        self.http = make_server("127.0.0.1", 0, self.reply, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http.server_port}"
        self.reset()

    def reset(self):
        self.interfere = None
        self.n_requests = 0
        self.downloads = []  # the size of each range that was sent

    @Request.application
    def reply(self, request):
        reply = Response.from_app(self.app, request.environ, buffered=True)
        self.n_requests += 1
        if request.range:
            self.downloads.append(len(reply.data))
        return (self.interfere and self.interfere(request, reply)) or reply


@pytest.fixture(scope="module", autouse=True)
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    threading.Thread(target=server.http.serve_forever, daemon=True).start()
    settings = SECRETS | {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        server.client = boto3.client("s3", endpoint_url=server.endpoint, region_name="us-east-1")
        yield server
    server.http.shutdown()


# The workers start after the server, and so have its settings in their environment.
cluster = test_cluster.cluster


@pytest.fixture(params=["local", "cluster"])
def running(request):
    """The options that run a command on this machine, or on a cluster."""
    return request.getfixturevalue("cluster").option if request.param == "cluster" else []


class Bucket:
    def __init__(self, server):
        self.server = server
        self.name = f"b-{uuid.uuid4().hex[:8]}"
        self.url = f"s3://{self.name}"
        server.client.create_bucket(Bucket=self.name)

    def put(self, key, content=FRAME):
        """Store bytes, or a data frame in the format of the key's suffix, and return the URL."""
        if isinstance(content, pd.DataFrame):
            content = ENCODERS[key.rpartition(".")[2]](content)
        self.server.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"


@pytest.fixture(autouse=True)
def bucket(server):
    server.reset()
    return Bucket(server)


def as_csv(frame):
    return frame.to_csv(index=False, lineterminator="\n").encode()


def written_by(method, **options):
    def encode(frame):
        file = io.BytesIO()
        getattr(frame.reset_index(drop=True), method)(file, **options)
        return file.getvalue()

    return encode


def as_zip(frame):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("d.csv", as_csv(frame))
    return file.getvalue()


ENCODERS = {
    "csv": as_csv,
    "gz": lambda frame: gzip.compress(as_csv(frame)),
    "bz2": lambda frame: bz2.compress(as_csv(frame)),
    "xz": lambda frame: lzma.compress(as_csv(frame), preset=0),
    "zst": lambda frame: pa.compress(as_csv(frame), "zstd", asbytes=True),
    "zip": as_zip,
    "parquet": written_by("to_parquet", index=False, row_group_size=4000),
    "feather": written_by("to_feather"),
    "jsonl": written_by("to_json", orient="records", lines=True, double_precision=15),
    "json": written_by("to_json", orient="records", double_precision=15),
    "dta": written_by("to_stata", write_index=False),
    "xlsx": written_by("to_excel", index=False),
}


# Formats, folders and patterns


@pytest.mark.parametrize("suffix", ENCODERS)
def test_every_format_is_read(regress, bucket, suffix):
    frame = FRAME if suffix == "xlsx" else LARGE
    url = bucket.put(f"d.{suffix}", frame)
    assert_fits_like(regress.json(url, FORMULA, "--block-size", 200_000), FORMULA, frame)


@pytest.mark.parametrize("key", ["a b+c%20d.csv", "año=1/x~y#z@w:v.csv", "d[1].csv"])
def test_a_key_is_taken_as_it_is_written(regress, bucket, key):
    assert_fits_like(regress.json(bucket.put(key), FORMULA), FORMULA, FRAME)


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_folder_has_its_partition_columns(regress, bucket, running, ending):
    bucket.put("lake/site=east/part.parquet", FRAME[:100])
    bucket.put("lake/site=west/part.csv", FRAME[100:])
    for skipped in ["lake/_temporary/0/part.csv", "lake/README.md", "lake2/part.csv"]:
        bucket.put(skipped, as_csv(FRAME))
    for empty in ["lake/_SUCCESS", "lake/site=north/", "lake/site=south/part.csv"]:
        bucket.put(empty, b"")
    fit = regress.json(f"{bucket.url}/lake{ending}", "y ~ site + a", *running)
    assert_fits_like(fit, "y ~ site + a", FRAME.assign(site=["east"] * 100 + ["west"] * 200))


def test_a_whole_bucket_is_a_folder(regress, bucket):
    bucket.put("1.csv", FRAME[:100])
    bucket.put("more/2.csv", FRAME[100:])
    assert_fits_like(regress.json(bucket.url, FORMULA), FORMULA, FRAME)


@pytest.mark.parametrize("pattern", ["*/d.csv", "site=[12]/*.csv", "site=*"])
def test_patterns_are_expanded(regress, bucket, pattern):
    bucket.put("site=1/d.csv", FRAME[:100])
    bucket.put("site=2/d.csv", FRAME[100:])
    bucket.put("site=2/.hidden.csv")
    bucket.put("other/e.csv")
    bucket.put("top.csv")
    fit = regress.json(f"{bucket.url}/{pattern}", "y ~ site + a")
    assert_fits_like(fit, "y ~ site + a", FRAME.assign(site=[1] * 100 + [2] * 200))


def test_an_object_may_end_in_any_byte(server, bucket):
    for byte in range(240, 256):
        url = bucket.put("d.bin", bytes([1, byte]))
        assert ObjectVersion.of(url).read(0, 2) == bytes([1, byte])


def test_objects_and_local_files_are_read_together(regress, bucket):
    inputs = [bucket.put("1.csv", FRAME[:100]), write("2.csv", FRAME[100:])]
    assert_fits_like(regress.json(*inputs, FORMULA), FORMULA, FRAME)


@pytest.mark.parametrize("path", ["", "/t", "/t/data=1", "/t/data=1/*.parquet"])
def test_a_delta_table_is_refused(regress, bucket, path):
    bucket.put("t/_delta_log/0.json", b"{}")
    bucket.put("t/data=1/1.parquet")
    bucket.put("t/data=1/2.parquet")
    assert "a Delta Lake table" in regress.refused(bucket.url + path, FORMULA)


@pytest.mark.parametrize("path", ["/t", "/t/data"])
def test_an_iceberg_table_is_refused(regress, bucket, path):
    bucket.put("t/metadata/v1.metadata.json", b"{}")
    bucket.put("t/data/1.parquet")
    assert "an Iceberg table" in regress.refused(bucket.url + path, FORMULA)


def test_google_urls_are_expanded_and_read(regress, monkeypatch, tmp_path):
    """A local folder stands in for Google's client, which would look for credentials online."""
    client = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr("regcli.sources.object_storage._file_system", lambda *_: client)
    for site, rows in [(1, FRAME[:100]), (2, FRAME[100:])]:
        Path(f"b/site={site}").mkdir(parents=True)
        write(f"b/site={site}/d.csv", rows)
    for url in ["gs://b", "gs://b/*/d.csv"]:
        assert_fits_like(regress.json(url, FORMULA), FORMULA, FRAME)
    assert "The file gs://b/d.csv does not exist" in regress.refused("gs://b/d.csv", FORMULA)


# Commands


def test_every_command_reads_objects(regress, bucket):
    url = bucket.put("d.csv")
    local = write("d.csv", FRAME)
    regress.ok(url, FORMULA, "--save", "m.json")
    model = bucket.put("m.json", Path("m.json").read_bytes())

    assert regress.ok("predict", model, url) == regress.ok("predict", "m.json", local)
    streamed = regress.ok("predict", "m.json", url, "--stream")
    assert streamed == regress.ok("predict", "m.json", local, "--stream")
    described = regress.json("describe", url, url, "a")["columns"]
    assert described == regress.json("describe", local, local, "a")["columns"]
    regress.ok("check", url, "--baseline", model)

    Path("config").mkdir()
    write("config/c.toml", f'[[check]]\nfiles = ["{bucket.url}/*.csv"]\nbaseline = "{model}"\n')
    regress.ok("check", "--config", "config/c.toml")


def test_the_python_api_reads_objects(bucket):
    url = bucket.put("d.parquet")
    design = np.column_stack([np.ones(len(FRAME)), FRAME.a, FRAME.b])
    expected, *_ = np.linalg.lstsq(design, FRAME.y)
    np.testing.assert_allclose(regcli.fit(url, FORMULA).coefficients["estimate"], expected)


@pytest.mark.parametrize(("option", "key"), [("-o", "o.csv"), ("--save", "m"), ("--report", "r")])
def test_writing_to_storage_is_refused(regress, bucket, option, key):
    url = f"{bucket.url}/{key}"
    error = regress.refused(write("d.csv", FRAME), FORMULA, option, url, status=2)
    assert "object storage can only be read" in error
    assert os.listdir() == ["d.csv"]


def test_a_local_run_does_not_load_the_storage_library():
    code = (
        "import sys; from regcli.cli.main import main; main(['d.csv', 'y ~ a']); "
        "assert 'pyarrow.fs' not in sys.modules"
    )
    write("d.csv", FRAME)
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


# Requests


def test_a_small_file_is_downloaded_in_one_request(regress, bucket, server):
    regress.ok(bucket.put("d.csv"), FORMULA)
    assert server.downloads == [len(as_csv(FRAME))]


def test_a_compressed_file_is_downloaded_once_in_few_requests(regress, bucket, server):
    content = ENCODERS["xz"](LARGE)
    regress.ok(bucket.put("d.xz", content), FORMULA)
    assert sum(server.downloads) == len(content)
    assert len(server.downloads) <= 2


def test_only_the_used_columns_of_parquet_are_downloaded(regress, bucket, server, running):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12_000, 50))).add_prefix("x")
    content = ENCODERS["parquet"](frame)
    fit = regress.json(bucket.put("d.parquet", content), "x1 ~ x30", *running)
    assert_fits_like(fit, "x1 ~ x30", frame)
    assert sum(server.downloads) < len(content) / 5


def test_adjacent_columns_and_row_groups_share_a_request(regress, bucket, server):
    url = bucket.put("d.parquet", LARGE)
    regress.ok(url, "y ~ .")
    assert len(server.downloads) <= 3  # the signature, the footer and the rows


def test_row_groups_may_be_downloaded_in_several_runs(regress, bucket, monkeypatch):
    monkeypatch.setattr("regcli.sources.typed.columnar._DOWNLOAD_BYTES", 250_000)
    assert_fits_like(regress.json(bucket.put("d.parquet", LARGE), FORMULA), FORMULA, LARGE)


def test_the_order_of_levels_and_the_units_are_kept(regress, bucket, running):
    levels = sorted(set(FRAME.g), reverse=True)
    frame = FRAME.assign(g=pd.Categorical(FRAME.g, levels), t=pd.to_timedelta(FRAME.a, "s"))
    fit = regress.json(bucket.put("d.parquet", frame), "y ~ g + t", *running)
    assert_fits_like(fit, "y ~ g + t", frame.assign(t=frame.t.dt.total_seconds()))


def test_workers_read_their_own_ranges_of_text(regress, bucket, cluster):
    url = bucket.put("d.csv", LARGE)
    fit = regress.json(url, FORMULA, "--block-size", 200_000, *cluster.option)
    assert_fits_like(fit, FORMULA, LARGE)


# Failures


def test_what_is_missing_is_named(regress, bucket):
    assert f"The file {bucket.url}/d.csv does not" in regress.refused(
        f"{bucket.url}/d.csv", FORMULA
    )
    assert f"{bucket.url}/*.csv does not exist" in regress.refused(f"{bucket.url}/*.csv", FORMULA)
    assert "no data files" in regress.refused(bucket.url, FORMULA)
    for url in ["s3://absent", "s3://absent/d.csv", "s3://absent/*.csv"]:
        assert "The bucket s3://absent does not exist" in regress.refused(url, FORMULA)
    for url in ["s3://", "s3:///d.csv", f"{bucket.url}//d.csv"]:
        assert "s3://BUCKET/KEY" in regress.refused(url, FORMULA)


def test_an_empty_object_is_an_error_like_an_empty_file(regress, bucket):
    url = bucket.put("d.csv", b"")
    expected = regress.refused(write("d.csv", b""), FORMULA).replace("d.csv", url)
    assert regress.refused(url, FORMULA) == expected


def test_an_unreachable_server_is_an_error(regress, bucket, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        _, port = unanswered.getsockname()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        assert "cannot be reached" in regress.refused(f"{bucket.url}/d.csv", FORMULA)


def is_late_read(request):
    """Return whether a request is for a certain byte, which the first request does not reach."""
    return request.range and request.range.ranges[0][0] < 150_000 < request.range.ranges[0][1]


def drop_the_connection(request, reply):
    """Send half of the promised bytes."""
    if is_late_read(request):
        reply.response = [reply.data[: len(reply.data) // 2]]
        reply.headers["Connection"] = "close"


def send_too_little(request, reply):
    """Send a complete reply that has only half of the range."""
    if is_late_read(request):
        reply.data = reply.data[: len(reply.data) // 2]


def fail(request, reply):
    return Response(status=500) if is_late_read(request) else None


@pytest.mark.parametrize("interfere", [drop_the_connection, send_too_little, fail])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "gz", "feather"])
def test_a_cut_read_is_an_error(regress, bucket, server, suffix, interfere):
    url = bucket.put(f"d.{suffix}", LARGE)
    server.interfere = interfere
    error = regress.refused(url, FORMULA)
    assert f"{url} cannot be read" in error


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_cut_read_on_a_worker_is_an_error(regress, bucket, server, cluster, suffix):
    url = bucket.put(f"d.{suffix}", LARGE)
    server.interfere = send_too_little
    assert f"{url} cannot be read" in regress.refused(url, FORMULA, *cluster.option)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("replacement", [LARGE[::-1], FRAME], ids=["reordered", "shorter"])
def test_a_replaced_object_is_an_error(regress, bucket, server, running, suffix, replacement):
    url = bucket.put(f"d.{suffix}", LARGE)

    def replace(request, reply):
        if is_late_read(request):
            server.interfere = None
            bucket.put(f"d.{suffix}", replacement)

    server.interfere = replace
    assert "changed while it was being read" in regress.refused(url, FORMULA, *running)


def test_a_failed_listing_replaces_an_earlier_junit_file(regress, bucket, server):
    bucket.put("d.csv")
    command = ["check", f"{bucket.url}/*.csv", "--assert", "nobs > 1", FORMULA, "--junit", "j.xml"]
    regress.ok(*command)
    server.interfere = lambda request, reply: Response(status=403)
    regress.refused(*command)
    assert "access was refused" in Path("j.xml").read_text()


# Credentials


@pytest.mark.parametrize("is_refused", [lambda request: True, is_late_read], ids=["first", "late"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_refused_access_does_not_show_the_credentials(regress, bucket, server, suffix, is_refused):
    def refuse(request, reply):
        text = f"<Error><Code>AccessDenied</Code><Message>{SECRETS}</Message></Error>"
        return Response(text, status=403) if is_refused(request) else None

    url = bucket.put(f"d.{suffix}", LARGE)
    server.interfere = refuse
    error = regress.refused(url, FORMULA)
    assert "access was refused" in error
    assert "hidden" not in error
    with pytest.raises(regcli.DataError) as raised:
        regcli.fit(url, FORMULA)
    assert "hidden" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("option", [[], ["--baseline"], ["--config"], ["--output"]])
def test_credentials_in_a_url_replace_an_earlier_junit_file(regress, server, option):
    command = ["check", write("d.csv", FRAME), FORMULA, "--assert", "nobs > 1", "--junit", "j.xml"]
    regress.ok(*command)
    server.reset()
    regress.refused(*command, *option, "s3://key:hidden@b/d.csv", status=2)
    junit = Path("j.xml").read_text()
    assert "cannot contain credentials" in junit
    assert "hidden" not in junit
    assert server.n_requests == 0


def test_credentials_in_the_endpoint_are_refused(regress, bucket, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint.replace("//", "//127.0.0.1:hidden@"))
    monkeypatch.setattr(fs, "S3FileSystem", None)  # No client may be made for this address.
    error = regress.refused(f"{bucket.url}/d.csv", FORMULA)
    assert "cannot contain credentials" in error
    assert "hidden" not in error


def test_outputs_do_not_contain_the_credentials(regress, bucket):
    printed = regress.ok(bucket.put("d.csv"), FORMULA, "--save", "m.json", "--report", "r.html")
    assert "dummy-" not in printed + Path("m.json").read_text() + Path("r.html").read_text()


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hidden@b/d.csv",
        "s3://key:hidden/with/slashes@b/d.csv",
        "S3://hidden@b/d.csv",
        "s3a://key:hidden@b/d.csv",
        "s3://b/d.csv?secret_key=hidden",
        "s3://b/d.csv?hidden",
        "https://127.0.0.1/d.csv?X-Amz-Signature=hidden",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(regress, server, url):
    write("d.csv", FRAME)
    write("c.toml", f'[[check]]\nfiles = ["{url}"]\n')
    server.reset()
    for command in [
        [url, FORMULA],
        [url, "y", "a"],
        ["describe", url],
        ["predict", url, "d.csv"],
        ["check", "d.csv", f"--baseline={url}"],
        ["check", "--config", "c.toml"],
        ["check", "d.csv", "--junit", url],
        ["d.csv", FORMULA, f"-o{url}"],
    ]:
        error = regress.refused(*command, status=2)
        assert "cannot contain credentials" in error
        assert "hidden" not in error
    for call in [lambda: regcli.fit(url, FORMULA), lambda: regcli.load(url)]:
        with pytest.raises(regcli.UsageError) as raised:
            call()
        assert "hidden" not in "".join(traceback.format_exception(raised.value))
    assert server.n_requests == 0
