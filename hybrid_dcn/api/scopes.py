"""Lesser tokens, for programs that should not be able to move the optics at will."""

import hmac
from enum import StrEnum


class Scope(StrEnum):
    READ = "read"
    ANNOUNCE = "announce"
    TELEMETRY = "telemetry"


def lesser_token(token: str, scope: Scope) -> str:
    """It follows from the controller's token, so nothing more is stored, and both end together."""
    return f"{scope}-{hmac.new(token.encode(), scope.encode(), 'sha256').hexdigest()}"
