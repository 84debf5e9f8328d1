"""What can go wrong with an optical switch. No message here ever holds a password."""


class OcsError(Exception):
    """The switch could not be reached, refused, or did not do what it was asked."""


class OcsUsageError(OcsError):
    """A user's mistake, such as a bad URL or port. Nothing on the switch was changed."""


class OcsLoginError(OcsError):
    """The switch rejected the name or password. It is not tried again: accounts get locked."""


class OcsRefused(OcsError):
    """The switch refused the command. Part of a batch may still have been carried out."""


class OcsDisconnected(OcsError):
    """The connection broke, so the command may or may not have been carried out."""


class OcsTimeout(OcsError):
    """No whole answer came in time, so the command may or may not have been carried out."""


class OcsProtocolError(OcsError):
    """The switch sent something that its dialect does not allow."""
