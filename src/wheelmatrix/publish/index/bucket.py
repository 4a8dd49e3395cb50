"""A static index in an S3-compatible bucket. Conditional writes keep publishers out of each other's way."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from wheelmatrix.publish import retry
from wheelmatrix.publish.index.storage import Stored, WriteConflict
from wheelmatrix.util import log, net
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError, WheelmatrixError

try:
    import boto3
    import botocore.config
    from botocore import exceptions
except ImportError:
    raise UnavailableError("an index in a bucket needs boto3", "pip install 'wheelmatrix[s3]'") from None

_CONTENT_TYPES = {
    "": "text/html; charset=utf-8",  # a page under its folder's key
    ".html": "text/html; charset=utf-8",
    ".htm": "text/html; charset=utf-8",
    ".json": "application/json",
    ".metadata": "text/plain; charset=utf-8",
}
_CACHE_FOR_EVER = "public, max-age=31536000, immutable"
_ABSENT_CODES = ("NoSuchKey", "NotFound", "404")
_CONFLICT_CODES = ("PreconditionFailed", "412", "ConditionalRequestConflict", "NoSuchKey")
_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class Bucket:
    """``s3://bucket/prefix``, with the endpoint and credentials that boto3 finds."""

    def __init__(self, url: str) -> None:
        self.name = url.rstrip("/")
        _, _, path = url.partition("://")
        self._bucket, _, prefix = path.partition("/")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        config = botocore.config.Config(
            retries={"mode": "standard", "total_max_attempts": net.ATTEMPTS},
            connect_timeout=net.TIMEOUT_SECONDS,
            # Several S3-compatible servers refuse the checksums that boto3 would add.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._errors_explained():
            try:
                self._client = boto3.session.Session().client("s3", config=config)
            except ValueError as error:
                raise InputError(str(error), "check AWS_ENDPOINT_URL") from None
        self._client.meta.events.register(
            "before-send.s3", lambda request, **_: log.debug(f"{request.method} {request.url}")
        )

    def writing(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def keys_of(self, page: str) -> tuple[str, ...]:
        """The page's key and its folder's. A bucket answers ``a/b/`` only if an object has that very key."""
        folder = page.removesuffix("index.html")
        # No key is empty, so the top of a bucket has none.
        if (self._prefix + folder).endswith("/"):
            return (page, folder)
        return (page,)

    def read(self, key: str) -> Stored:
        def attempt() -> Stored:
            found = self._look_up(self._client.get_object, key)
            if found is None:
                return Stored()
            # boto3 repeats a failed request, but not a body that breaks off.
            try:
                return Stored(found["Body"].read(), found.get("ETag", ""))
            except exceptions.BotoCoreError as error:
                raise retry.TransientError(f"{self.name}/{key}: {error}") from None

        return retry.with_retries(attempt)

    def keys(self, folder: str = "", *, deep: bool = True) -> Iterator[str]:
        scope = {"Prefix": self._prefix + folder} | ({} if deep else {"Delimiter": "/"})
        with self._errors_explained():
            for part in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **scope):
                yield from (found["Key"].removeprefix(self._prefix) for found in part.get("Contents", ()))

    def size(self, key: str) -> int | None:
        found = self._look_up(self._client.head_object, key)
        return None if found is None else int(found["ContentLength"])

    def add(self, key: str, source: BinaryIO) -> None:
        headers = _headers(key, _CACHE_FOR_EVER)
        with self._errors_explained():
            self._client.upload_fileobj(source, self._bucket, self._prefix + key, ExtraArgs=headers)

    def copy(self, key: str, new_key: str) -> None:
        source = {"Bucket": self._bucket, "Key": self._prefix + key}
        headers = _headers(new_key, _CACHE_FOR_EVER) | {"MetadataDirective": "REPLACE"}
        with self._errors_explained():
            self._client.copy(source, self._bucket, self._prefix + new_key, ExtraArgs=headers)

    def replace(self, key: str, data: bytes, seen: Stored) -> None:
        condition = {"IfNoneMatch": "*"} if seen.data is None else {"IfMatch": seen.etag}
        headers = _headers(key, "no-cache") | condition
        with self._errors_explained():
            try:
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data, **headers)
            except exceptions.ClientError as error:
                if _code(error) not in _CONFLICT_CODES:
                    raise
                # A server with real folders, such as SeaweedFS, keeps nothing under a folder's key.
                is_real_folder = (self._prefix + key).endswith("/") and self.read(key).data == b""
                if not is_real_folder:
                    raise WriteConflict from None

    def delete(self, key: str, seen: Stored | None = None) -> None:
        condition = {"IfMatch": seen.etag} if seen and seen.etag else {}
        with self._errors_explained():
            try:
                self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key, **condition)
            except exceptions.ClientError as error:
                if condition and _code(error) in ("NotImplemented", "501"):
                    self.delete(key)
                elif _code(error) not in (*_CONFLICT_CODES, *_ABSENT_CODES):
                    raise

    def tidy(self, folder: str) -> None:
        """A bucket has no folders, and no file that is half written."""

    def _look_up(self, request: Callable[..., Any], key: str) -> Any:
        """The response to a request for one object; None if there is no such object."""
        with self._errors_explained():
            try:
                return request(Bucket=self._bucket, Key=self._prefix + key)
            except exceptions.ClientError as error:
                if _code(error) in _ABSENT_CODES:
                    return None
                raise

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        """Turn boto3's errors into ours, each with its fix."""
        try:
            yield
        except (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.ProfileNotFound,
        ) as error:
            raise UnavailableError(f"{self.name}: {error}", _CREDENTIALS) from None
        except exceptions.ParamValidationError:
            raise InputError(f"{self.name} names no valid bucket", "write s3://BUCKET/PREFIX") from None
        except exceptions.BotoCoreError as error:
            fix = "check the network and AWS_ENDPOINT_URL"
            raise UnavailableError(f"{self.name}: {error}", fix) from None
        except exceptions.ClientError as error:
            raise self._explain_refusal(error) from None

    def _explain_refusal(self, error: Any) -> WheelmatrixError:
        cause = f"{self.name}: {error}"
        if _code(error) == "NoSuchBucket":
            return InputError(cause, "create the bucket first")
        if error.response["ResponseMetadata"].get("HTTPStatusCode") in (401, 403):
            rights = "delete" if error.operation_name == "DeleteObject" else "list, get and put"
            return FailedError(cause, f"{_CREDENTIALS}, for an account that may {rights} there")
        return FailedError(cause, retry.RUN_AGAIN)


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _headers(key: str, caching: str) -> dict[str, str]:
    _, extension = posixpath.splitext(key)
    content_type = _CONTENT_TYPES.get(extension, "application/octet-stream")
    return {"ContentType": content_type, "CacheControl": caching}
