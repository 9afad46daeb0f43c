"""The interface through which a run reports progress. Diagnostics use `logging` instead."""


class Observer:
    """No-op base class, which the command line overrides. Several threads may call it."""

    def expect(self, stage: str, amount: int) -> None:
        """Report that `stage` has `amount` patches (or partitions) to process."""

    def advance(self, stage: str, amount: float) -> None:
        """Report that `stage` has completed `amount` further patches, which may be a fraction."""

    def note(self, text: str) -> None:
        """Report a one-line message to the user."""
