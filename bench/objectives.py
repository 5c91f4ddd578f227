"""Standard functions to minimise. None has its minimum in the middle of its box, where CMA-ES starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import cos, e, exp, pi, sin, sqrt

Point = Sequence[float]


@dataclass(frozen=True)
class Objective:
    function: Callable[[Point], float]
    box: Sequence[tuple[float, float]]
    minimum: float


def branin(x: Point) -> float:
    valley = x[1] - 5.1 / (4 * pi**2) * x[0] ** 2 + 5 / pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * pi)) * cos(x[0]) + 10


def camel(x: Point) -> float:
    return (4 - 2.1 * x[0] ** 2 + x[0] ** 4 / 3) * x[0] ** 2 + x[0] * x[1] + (4 * x[1] ** 2 - 4) * x[1] ** 2


def hartmann(x: Point) -> float:
    wells = [
        (1.0, (10, 3, 17, 3.5, 1.7, 8), (1312, 1696, 5569, 124, 8283, 5886)),
        (1.2, (0.05, 10, 17, 0.1, 8, 14), (2329, 4135, 8307, 3736, 1004, 9991)),
        (3.0, (3, 3.5, 1.7, 10, 17, 8), (2348, 1451, 3522, 2883, 3047, 6650)),
        (3.2, (17, 8, 0.05, 10, 0.1, 14), (4047, 8828, 8732, 5743, 1091, 381)),
    ]
    return -sum(
        depth * exp(-sum(a * (value - p / 1e4) ** 2 for value, a, p in zip(x, widths, centre, strict=True)))
        for depth, widths, centre in wells
    )


def rosenbrock(x: Point) -> float:
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (x[i] - 1) ** 2 for i in range(len(x) - 1))


def ackley(x: Point) -> float:
    distance = sqrt(sum(value**2 for value in x) / len(x))
    return 20 + e - 20 * exp(-0.2 * distance) - exp(sum(cos(2 * pi * value) for value in x) / len(x))


def levy(x: Point) -> float:
    w = [1 + (value - 1) / 4 for value in x]
    middle = sum((each - 1) ** 2 * (1 + 10 * sin(pi * each + 1) ** 2) for each in w[:-1])
    return sin(pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + sin(2 * pi * w[-1]) ** 2)


def styblinski_tang(x: Point) -> float:
    return sum(value**4 - 16 * value**2 + 5 * value for value in x) / 2


def rastrigin(x: Point) -> float:
    return sum(value**2 + 10 - 10 * cos(2 * pi * value) for value in x)


OBJECTIVES = {
    "Branin 2": Objective(branin, [(-5, 10), (0, 15)], 0.39788735772973816),
    "Six-hump camel 2": Objective(camel, [(-3, 3), (-2, 2)], -1.0316284534898774),
    "Rosenbrock 4": Objective(rosenbrock, [(-5, 10)] * 4, 0),
    "Styblinski-Tang 4": Objective(styblinski_tang, [(-5, 5)] * 4, -39.16616570377142 * 4),
    "Rastrigin 4": Objective(rastrigin, [(-3, 7.24)] * 4, 0),
    "Ackley 5": Objective(ackley, [(-15, 30)] * 5, 0),
    "Hartmann 6": Objective(hartmann, [(0, 1)] * 6, -3.3223680114155156),
    "Levy 8": Objective(levy, [(-10, 10)] * 8, 0),
}
