"""Rejection of credentials in URLs, which are printed and recorded in the manifest."""

import re

from splusdist.core.errors import InputError

# A user and password before the host (a secret key may contain slashes), or a query string, which
# may contain a signature.
_CREDENTIAL = re.compile(r"://[^/:@]*(:[^@]*)?@|^(https?|ftp)://.*\?|://.*\?.*=", re.IGNORECASE)


def reject_url_credentials(*urls: object) -> None:
    """Raise InputError if a URL contains credentials. The message includes only its scheme."""
    for url in map(str, urls):
        if _CREDENTIAL.search(url):
            raise InputError(
                f"a {url.partition('://')[0]}:// URL contains a password or a query, which would "
                "be printed and stored: remove it, and set S3 credentials in AWS_ACCESS_KEY_ID "
                "and AWS_SECRET_ACCESS_KEY, or in ~/.aws"
            )
