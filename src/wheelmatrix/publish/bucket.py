"""A static index in an S3-compatible bucket. Conditional writes keep publishers out of each other's way."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from wheelmatrix.errors import FailedError, InputError, UnavailableError
from wheelmatrix.publish import retry
from wheelmatrix.publish.storage import Overtaken, Stored

try:
    import boto3
    import botocore.config
    import botocore.exceptions
except ImportError:
    raise UnavailableError("an index in a bucket needs boto3", "pip install 'wheelmatrix[s3]'") from None

_TYPES = {
    "": "text/html; charset=utf-8",
    "html": "text/html; charset=utf-8",
    "json": "application/json",
    "metadata": "text/plain; charset=utf-8",
}
_ABSENT = ("NoSuchKey", "NotFound", "404")
_OVERTAKEN = ("PreconditionFailed", "412", "ConditionalRequestConflict", "NoSuchKey")
_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class Bucket:
    """``s3://bucket/prefix``, with the endpoint and credentials that boto3 finds."""

    def __init__(self, url: str) -> None:
        self.name = url.rstrip("/")
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        config = botocore.config.Config(
            retries={"mode": "standard", "total_max_attempts": retry.ATTEMPTS},
            connect_timeout=retry.TIMEOUT_SECONDS,
            # Several S3-compatible servers refuse the checksums that boto3 would add.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._explained():
            try:
                self._client = boto3.session.Session().client("s3", config=config)
            except ValueError as error:
                raise InputError(str(error), "check AWS_ENDPOINT_URL") from None

    def writing(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def keys_of(self, page: str) -> tuple[str, ...]:
        """A bucket has no folders: ``a/b/`` answers only if an object has that very key."""
        folder = page.removesuffix("index.html")
        return (page, folder) if folder not in (page, "") else (page,)

    def read(self, key: str) -> Stored:
        def attempt() -> Stored:
            found = self._look_up("get_object", key)
            try:
                return Stored(found["Body"].read(), found.get("ETag", "")) if found else Stored()
            except botocore.exceptions.BotoCoreError as error:
                raise retry.Passing(f"{self.name}/{key}: {error}") from None

        return retry.patiently(attempt)

    def size(self, key: str) -> int | None:
        found = self._look_up("head_object", key)
        return int(found["ContentLength"]) if found else None

    def add(self, key: str, source: BinaryIO) -> None:
        headers = _headers(key, "public, max-age=31536000, immutable")
        with self._explained():
            self._client.upload_fileobj(source, self._bucket, self._prefix + key, ExtraArgs=headers)

    def replace(self, key: str, data: bytes, seen: Stored) -> None:
        condition = {"IfNoneMatch": "*"} if seen.data is None else {"IfMatch": seen.etag}
        with self._explained():
            try:
                self._client.put_object(
                    Bucket=self._bucket,
                    Key=self._prefix + key,
                    Body=data,
                    **condition,
                    **_headers(key, "no-cache"),
                )
            except botocore.exceptions.ClientError as error:
                if _code(error) not in _OVERTAKEN:
                    raise
                # A server with real folders, such as SeaweedFS, keeps nothing under a folder's key.
                if not (key.endswith("/") and self.read(key).data == b""):
                    raise Overtaken from None

    def _look_up(self, method: str, key: str) -> Any:
        with self._explained():
            try:
                return getattr(self._client, method)(Bucket=self._bucket, Key=self._prefix + key)
            except botocore.exceptions.ClientError as error:
                if _code(error) in _ABSENT:
                    return None
                raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        errors = botocore.exceptions
        try:
            yield
        except (errors.NoCredentialsError, errors.PartialCredentialsError, errors.ProfileNotFound) as error:
            raise UnavailableError(f"{self.name}: {error}", _CREDENTIALS) from None
        except errors.ParamValidationError:
            raise InputError(f"{self.name} names no valid bucket", "write s3://BUCKET/PREFIX") from None
        except errors.BotoCoreError as error:
            raise UnavailableError(
                f"{self.name}: {error}", "check the network and AWS_ENDPOINT_URL"
            ) from None
        except errors.ClientError as error:
            cause = f"{self.name}: {error}"
            if _code(error) == "NoSuchBucket":
                raise InputError(cause, "create the bucket first") from None
            if error.response["ResponseMetadata"].get("HTTPStatusCode") in (401, 403):
                fix = f"{_CREDENTIALS}, for an account that may list, get and put there"
                raise FailedError(cause, fix) from None
            raise FailedError(cause, retry.RUN_AGAIN) from None


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _headers(key: str, caching: str) -> dict[str, str]:
    extension = key.rpartition("/")[2].rpartition(".")[2]
    return {"ContentType": _TYPES.get(extension, "application/octet-stream"), "CacheControl": caching}
