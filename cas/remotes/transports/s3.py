"""S3. botocore reads the user's AWS settings, so profiles and roles work as they do elsewhere."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import botocore.config
import botocore.exceptions
import botocore.session
from obstore.store import S3Store

from cas.remotes.transports.cloud import Cloud, first_endpoint, first_setting, variables

_BOTOCORE_ERRORS = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
_REGION = re.compile(r"[\w.-]+", re.ASCII)
_WRONG_REGION = re.compile("BareRedirect|AuthorizationHeaderMalformed|IllegalLocationConstraint|InvalidRegion")


def _keys(credentials: Any) -> Any:
    frozen = credentials.get_frozen_credentials()  # botocore renews those that are about to expire
    origin = "" if credentials.method == "env" else f" (from {credentials.method})"
    return {
        "access_key_id": first_setting({f"AWS_ACCESS_KEY_ID{origin}": frozen.access_key}),
        "secret_access_key": first_setting({f"AWS_SECRET_ACCESS_KEY{origin}": frozen.secret_key}),
        "token": first_setting({f"AWS_SESSION_TOKEN{origin}": frozen.token}) or None,
        "expires_at": datetime.now(UTC) + timedelta(minutes=9),
    }


class S3(Cloud):
    variable_prefix = "AWS_"
    hint = "check the bucket's name, AWS_PROFILE or AWS_ACCESS_KEY_ID, AWS_REGION and AWS_ENDPOINT_URL"

    def _read_settings(self) -> None:
        self._session = session = botocore.session.get_session()
        try:
            profile = session.get_scoped_config()
            services = session.full_config.get("services", {}).get(profile.get("services"), {})
            self.endpoint = first_endpoint(
                variables("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
                | {
                    "the profile's endpoint_url": services.get("s3", {}).get("endpoint_url")
                    or profile.get("endpoint_url")
                }
            )
            self._region = first_setting(
                variables("AWS_REGION", "AWS_DEFAULT_REGION") | {"the profile's region": profile.get("region")}
            )
            self.certificates = session.get_config_variable("ca_bundle") or self.certificates
            self._credentials = session.get_credentials()
            if self._credentials:
                _keys(self._credentials)  # a failure inside obstore's callback would lose its message
            else:
                self.hint = f"no AWS credentials were found; {self.hint}"
        except _BOTOCORE_ERRORS as error:
            raise ValueError(str(error)) from None
        if self._region and not _REGION.fullmatch(self._region):
            raise ValueError(f"{self._region!r} is not the name of a region")

    def _client(self, **options: Any) -> S3Store:
        settings: dict[str, Any] = {
            "endpoint": self.endpoint,
            "region": self._region,
            "credential_provider": self._credentials and partial(_keys, self._credentials),
            "skip_signature": self._credentials is None,
            "disable_bulk_delete": True,  # we delete one key at a time, and some servers lack DeleteObjects
        }
        return S3Store(self.bucket, **options, **{key: value for key, value in settings.items() if value})

    def relocate(self, failure: str) -> bool:
        if not _WRONG_REGION.search(failure) or (region := self._ask_for_region()) in (None, self._region):
            return False
        self._region = str(region)
        self.hint = f"the bucket is in the region {region}; {self.hint}"
        return True

    def _ask_for_region(self) -> str | None:
        """obstore hides the headers of an answer, so botocore asks again."""
        named: list[str] = []

        def note(parsed_response: Any, **_: object) -> None:
            answer = parsed_response or {}
            headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
            named.append(headers.get("x-amz-bucket-region") or answer.get("Error", {}).get("Region") or "")

        with contextlib.suppress(*_BOTOCORE_ERRORS), self._without_blank_variables():
            client = self._session.create_client(
                "s3",
                self._region or None,
                endpoint_url=self.endpoint or None,
                config=botocore.config.Config(
                    connect_timeout=5,
                    read_timeout=15,
                    retries={"max_attempts": 1},
                    signature_version=None if self._credentials else botocore.UNSIGNED,
                ),
            )
            client.meta.events.register("response-received.s3", note)
            client.list_objects_v2(Bucket=self.bucket, Prefix=f"{self.prefix}/state/".lstrip("/"), MaxKeys=1)
        return next(filter(_REGION.fullmatch, named), None)
