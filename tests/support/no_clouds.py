"""An environment in which no cloud's SDK finds a developer's account or looks for a metadata address."""

import os

_PREFIXES = (
    "AWS_",
    "BOTO_",
    "GOOGLE_",
    "GCLOUD_",
    "GCE_",
    "GAE_",
    "APPENGINE_",
    "CLOUDSDK_",
    "CLOUD_ML_",
    "ANTHROPIC_VERTEX_",
    "ANTHROPIC_BEDROCK_",
    "AZURE_",
    "IDENTITY_",
    "IMDS_",
    "MSAL_",
    "MSI_",
)
_NOWHERE = os.path.join(os.devnull, "absent")

SWITCHES = {
    # The other address that botocore knows, a container's, is used only if AWS_CONTAINER_* names it.
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": _NOWHERE,
    "AWS_SHARED_CREDENTIALS_FILE": _NOWHERE,
    "BOTO_CONFIG": _NOWHERE,
    # google-auth reads this once, when it is imported.
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": _NOWHERE,
    # This leaves managed identity and the developer's logins out of azure-identity's chain.
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}


def shut_out_the_clouds():
    """For the whole process, so that it holds for child processes and for fixtures of any scope."""
    for name in list(os.environ):
        if name.startswith(_PREFIXES):
            del os.environ[name]
    os.environ.update(SWITCHES)
