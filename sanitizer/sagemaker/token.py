"""Obtain the authentication token that the hosts of a job share and that Ray requires of every client."""

import hashlib
import os

from sanitizer.errors import InfrastructureError, UsageError

MIN_SECRET_LENGTH = 16
TRANSIENT_ERROR_CODES = ("InternalServiceError", "InternalFailure", "ServiceUnavailable", "ThrottlingException")


def get_cluster_token(secret: str | None) -> str:
    """Return a hash of the Secrets Manager secret with this name or ARN or, without `secret`, `RAY_AUTH_TOKEN`."""
    if not secret:
        if token := os.environ.get("RAY_AUTH_TOKEN"):
            return token
        raise UsageError("several hosts need a shared token: name a Secrets Manager secret in --token-secret")
    value = _read_secret(secret)
    if len(value) < MIN_SECRET_LENGTH:
        raise UsageError(f"the secret {secret} must have at least {MIN_SECRET_LENGTH} characters")
    # Ray sends its token in a header, which cannot hold every character of a secret.
    return hashlib.sha256(value).hexdigest()


def _read_secret(secret: str) -> bytes:
    import boto3
    from botocore import exceptions

    region = secret.split(":")[3] if secret.startswith("arn:") and secret.count(":") > 3 else None
    try:
        response = boto3.Session(region_name=region).client("secretsmanager").get_secret_value(SecretId=secret)
    except (exceptions.ClientError, exceptions.BotoCoreError) as error:
        code = error.response["Error"].get("Code") if isinstance(error, exceptions.ClientError) else None
        is_unreachable = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        error_type = InfrastructureError if is_unreachable or code in TRANSIENT_ERROR_CODES else UsageError
        raise error_type(f"cannot read the secret {secret}: {error}") from error
    return bytes(response.get("SecretBinary") or response["SecretString"].encode())
