"""Tree SHAP as an integral.

Let each player be present with chance t. A row then walks a tree at random: at a split it takes its
own side if the player is present, and otherwise follows the training rows. A player's Shapley value
is the derivative of the walk's mean by that player's chance, integrated over t from 0 to 1. With d
players on a path that is a polynomial of degree d - 1, so Gauss-Legendre quadrature at d / 2 points
is exact. The walk multiplies nothing but probabilities, so depth costs no precision.

A player may split a path again. The split's *prior* is the product of the shares of that player's
earlier edges, and a row *agrees* (1.0, or else 0.0) if it took them all.
"""

from gpuboost.formulas.fixed_point import to_wide
from gpuboost.formulas.kinds import Floats, Ints, Namespace


def presence_at(xp: Namespace, point: Floats, prior: Floats) -> Floats:
    """The chance that the player is present, once the walk has come this far with the row."""
    return point / (prior + point * (1.0 - prior))


def slope_at(xp: Namespace, point: Floats, prior: Floats) -> Floats:
    """The derivative of the presence."""
    arrival = prior + point * (1.0 - prior)
    return prior / (arrival * arrival)


def agreement(xp: Namespace, agrees: Floats, side: Ints, edge_side: Ints) -> Floats:
    """Whether the row still agrees after an edge."""
    return xp.where(side == edge_side, agrees, 0.0)


def pull_of(xp: Namespace, agrees: Floats, side: Ints, share: Floats) -> Floats:
    """What the player's presence adds to the chance of going right."""
    return agrees * xp.where(side == 1, 1.0 - share, -share)


def chance_of_right(xp: Namespace, share: Floats, pull: Floats, presence: Floats) -> Floats:
    return share + pull * presence


def left_reach(xp: Namespace, reach: Floats, chance: Floats) -> Floats:
    """A node's reach is the chance that the walk passes it, times the point's weight."""
    return reach - reach * chance


def right_reach(xp: Namespace, reach: Floats, chance: Floats) -> Floats:
    return reach * chance


def split_mean(xp: Namespace, left: Floats, right: Floats, chance: Floats) -> Floats:
    """The mean of the walks from a split, given those from its children."""
    return left + chance * (right - left)


def split_term(xp: Namespace, left: Floats, right: Floats, reach: Floats, slope: Floats) -> Floats:
    """Summed over the points, this is what a pull of 1 would credit the split's player with."""
    return reach * slope * (right - left)


def edge_lever(xp: Namespace, side: Ints, chance: Floats, pull: Floats, slope: Floats) -> Floats:
    """Half the relative change in the reach of all below an edge, by the chance of its player."""
    own = xp.where(side == 1, chance, 1.0 - chance)
    return xp.where(own > 0.0, xp.where(side == 1, 0.5, -0.5) * (pull * slope) / own, 0.0)


def add_term(xp: Namespace, total: Floats, term: Floats) -> Floats:
    return total + term


def add_levered_term(xp: Namespace, total: Floats, term: Floats, lever: Floats) -> Floats:
    return total + term * lever


def credit(xp: Namespace, total: Floats, pull: Floats) -> Ints:
    """An integer, so that splits and trees may be added in any order."""
    return to_wide(xp, total * pull)
