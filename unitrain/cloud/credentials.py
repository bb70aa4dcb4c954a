"""Keys come from variables alone, so that no library goes looking for a metadata service."""

import os
from dataclasses import dataclass, field

HUAWEI = "HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK", "HUAWEICLOUD_SDK_SECURITY_TOKEN"
OBS = "OBS_ACCESS_KEY_ID", "OBS_SECRET_ACCESS_KEY", "OBS_SECURITY_TOKEN"
AWS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"


@dataclass(frozen=True)
class Credentials:
    source: str
    """The variable that holds the access key."""
    access: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)

    def hidden_in(self, text: str) -> str:
        """Servers quote the access key, and the signed headers, in their errors."""
        for value in filter(None, (self.token, self.secret, self.access)):
            text = text.replace(value, "***")
        return text


def find_credentials(*families: tuple[str, str, str]) -> Credentials | None:
    for names in families:
        # A file of variables that was saved on Windows leaves a carriage return on each.
        access, secret, token = (os.environ.get(name, "").strip() for name in names)
        if access and secret:
            return Credentials(names[0], access, secret, token or None)
    return None
