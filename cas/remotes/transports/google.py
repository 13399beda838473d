"""Google Cloud Storage. obstore finds the credentials, as Google's own libraries do."""

from typing import Any

from obstore.store import GCSStore

from cas.remotes.transports.cloud import Cloud, first_endpoint, first_setting, variables


class Google(Cloud):
    variable_prefix = "GOOGLE_"
    hint = "check the bucket's name, and GOOGLE_APPLICATION_CREDENTIALS or `gcloud auth application-default login`"

    def _read_settings(self) -> None:
        self.endpoint = first_endpoint(variables("GOOGLE_BASE_URL"))
        self._token = first_setting(variables("GOOGLE_BEARER_TOKEN"))

    def _client(self, **options: Any) -> GCSStore:
        settings: dict[str, Any] = {"base_url": self.endpoint, "bearer_token": self._token}
        return GCSStore(self.bucket, **options, **{key: value for key, value in settings.items() if value})
