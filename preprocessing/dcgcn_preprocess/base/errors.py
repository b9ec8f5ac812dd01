"""The one exception that the commands show without a traceback."""


class InputError(ValueError):
    """A `ValueError` about something that you can fix. The commands show it without a traceback.

    Attributes:
        place: Where the fault is, such as a file and a line.
        problem: What is wrong.
        remedy: What to do.
    """

    def __init__(self, place: object, problem: str, remedy: str = "") -> None:
        super().__init__(str(place), problem, remedy)
        self.place, self.problem, self.remedy = str(place), problem, remedy

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}. {self.remedy}".rstrip()
