"""Serves each subfolder as an S3 bucket, on loopback, until standard input closes.

It prints its URL once the files are uploaded. It runs in KServe's environment: see the Makefile.
"""

import sys
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer


def upload(folder, url):
    client = boto3.client("s3", endpoint_url=url)
    for bucket in folder.iterdir():
        client.create_bucket(Bucket=bucket.name)
        for path in filter(Path.is_file, bucket.rglob("*")):
            key = path.relative_to(bucket).as_posix()
            client.put_object(Bucket=bucket.name, Key=key, Body=path.read_bytes())


if __name__ == "__main__":
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    host, port = server.get_host_and_port()
    url = f"http://{host}:{port}"
    upload(Path(sys.argv[1]), url)
    print(url, flush=True)
    sys.stdin.read()
