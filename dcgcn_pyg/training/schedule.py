"""Learning-rate schedules: the factor on the rate at a step, counted from 0, of a run of `steps`."""

PAPER_EPOCHS = 20
WARM_UP_SHARE = 0.1


def in_steps(step: int, steps: int) -> float:
    """The paper's 20 epochs, after MCAN's warm-up of three, stretched over the run."""
    epoch = 1 + PAPER_EPOCHS * step // steps
    return min(1, epoch / 4) * 0.2 ** sum(epoch >= first for first in (16, 18, 20))


def linear(step: int, steps: int) -> float:
    warm_up = max(1, round(WARM_UP_SHARE * steps))
    return min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))


SCHEDULES = {"steps": in_steps, "linear": linear, "constant": lambda step, steps: 1.0}
