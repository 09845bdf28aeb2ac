"""Recognise the URLs of object storage, and keep credentials out of them.

The name of an input appears in messages, results, reports and saved models. So a URL that may
contain credentials is refused where it enters the program, before anything can repeat it.
"""

import re

from regcli.errors import UsageError

_SCHEMES = ("s3://", "gs://")

# These also match after an option's name or a quote, and under other tools' names for the schemes.
_START = r"(?is)(--[\w-]+=|-\w)?\W*"
_USER_PART_OR_QUERY = r"(s3[an]?|gc?s):/+([^/]*[:@]|.*\?)"
_SIGNED_LINK = r"https?:/.*[?&](X-Amz-|X-Goog-|Signature=)"


def is_url(path: str) -> bool:
    """Return whether a path names a file or a folder in object storage."""
    return path.startswith(_SCHEMES)


def refuse_credentials(word: str) -> None:
    """Raise an error, which does not repeat the word, if it is a URL that may have credentials."""
    if ":/" in word and re.match(f"{_START}({_USER_PART_OR_QUERY}|{_SIGNED_LINK})", word):
        raise UsageError(
            "A URL of object storage cannot contain credentials, a port or a query string (?).",
            hint=(
                "Write it as s3://BUCKET/KEY or gs://BUCKET/KEY. For S3, set the environment "
                "variables AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if needed, AWS_REGION and "
                "AWS_ENDPOINT_URL. For Google Cloud Storage, set GOOGLE_APPLICATION_CREDENTIALS."
            ),
        )
