"""Azure Blob Storage. To the variables that obstore reads, this adds those of Azure's command line."""

from typing import Any

from obstore.store import AzureStore

from cas.remotes.transports.cloud import Cloud, first_endpoint, first_setting, variables

_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"


class Azure(Cloud):
    variable_prefix = "AZURE_"
    hint = f"check the container's name, and {_CONNECTION}, or AZURE_STORAGE_ACCOUNT and its credentials"

    def _read_settings(self) -> None:
        parts = (part.partition("=") for part in first_setting(variables(_CONNECTION)).split(";"))
        connection = {name.strip().lower(): value.strip() for name, _, value in parts}

        def sources(field: str, *names: str) -> dict[str, str | None]:
            return {f"{field} in {_CONNECTION}": connection.get(field.lower())} | variables(*names)

        self.endpoint = first_endpoint(sources("BlobEndpoint", "AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"))
        account = first_setting(sources("AccountName", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"))
        if not account and connection.get("blobendpoint"):  # the string of a shared access signature names no account
            account = self.endpoint.partition("://")[2].partition(".")[0]
        if not (account.isascii() and account.isalnum()):
            raise ValueError("the storage account's name is " + ("not letters and digits" if account else "not set"))
        if not self.endpoint and (suffix := connection.get("endpointsuffix")):
            self.endpoint = first_endpoint({f"EndpointSuffix in {_CONNECTION}": f"https://{account}.blob.{suffix}"})
        self._settings: dict[str, Any] = {
            "endpoint": self.endpoint,
            "account_name": account,
            "account_key": first_setting(sources("AccountKey", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")),
            "sas_key": first_setting(sources("SharedAccessSignature", "AZURE_STORAGE_SAS_TOKEN")),
            "token": first_setting(variables("AZURE_STORAGE_TOKEN")),
        }

    def _client(self, **options: Any) -> AzureStore:
        return AzureStore(self.bucket, **options, **{key: value for key, value in self._settings.items() if value})
