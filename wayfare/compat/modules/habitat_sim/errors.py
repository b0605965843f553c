"""habitat-sim's exception types."""


class GreedyFollowerError(RuntimeError):
    """The follower found no action that approaches the goal."""


class InvalidAttachedObject(RuntimeError):
    """A sensor was used after it was deleted."""
