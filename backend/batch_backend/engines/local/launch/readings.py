"""This module holds the runner's latest measurements of the running attempts."""

from batch_backend.runner.protocol import Reading, Readings


class LatestReadings:
    """`LatestReadings` are those of the runner's last pass. They are not stored, as the runner keeps them."""

    def __init__(self) -> None:
        self.time = 0.0
        self.cpu_percent = 0.0
        self.blocked: dict[int, str] = {}
        """This has what each blocked attempt is waiting for, by its id."""
        self._by_attempt: dict[int, Reading] = {}

    def replace(self, readings: Readings) -> None:
        self.time = readings["time"]
        self.cpu_percent = readings["cpu_percent"]
        self._by_attempt = {reading["id"]: reading for reading in readings["attempts"]}

    def of(self, attempt: int) -> Reading | None:
        """Return the reading of the attempt with this id, if it has been measured."""
        return self._by_attempt.get(attempt)
