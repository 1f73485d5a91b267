"""The ways to show a result. The reporting layer does the work, and loads on first use."""


class Presentable:
    """The base of every result."""
