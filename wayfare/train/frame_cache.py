"""The trainers' in-memory cache of rendered frames and frame features."""


class FrameCache[KeyT, ValueT]:
    """Stores values up to a byte budget, and never evicts.

    Training reads every sample once per epoch, in shuffled order, so eviction would not raise the hit rate.

    Args:
        capacity_gb: The budget, in units of 1e9 bytes. 0 disables the cache.
    """

    def __init__(self, capacity_gb: float) -> None:
        self._values: dict[KeyT, ValueT] = {}
        self._remaining_bytes = capacity_gb * 1e9
        self.is_full = not capacity_gb
        """Whether the cache is disabled or has rejected a value. Preloading stops then."""

    def get(self, key: KeyT) -> ValueT | None:
        """Return the value of `key`, or None on a miss."""
        return self._values.get(key)

    def put(self, key: KeyT, value: ValueT, added_bytes: int) -> None:
        """Store `value` if `added_bytes`, its size beyond that of the value that it replaces, fits in the budget."""
        if added_bytes > self._remaining_bytes:
            self.is_full = True
            return
        self._values[key] = value
        self._remaining_bytes -= added_bytes
