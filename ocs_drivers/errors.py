"""What a driver raises. No message holds a password."""


class OcsError(Exception):
    """The optical switch could not be reached, refused, or did not do as it was asked."""


class OcsUsageError(OcsError):
    """The request was wrong before it reached the switch: a bad URL, port or file."""
